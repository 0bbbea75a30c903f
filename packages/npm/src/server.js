const { spawn } = require("node:child_process");
const { once } = require("node:events");
const { createInterface } = require("node:readline");
const { findBinary } = require("./binary.js");
const { Connection, ReplyError } = require("./connection.js");

/** @typedef {import("./connection.js").Argument} Argument */

/**
 * Which commands a fault applies to. With no filter it applies to all.
 * @typedef {{ command?: string, key?: string, client?: string, skip?: number, times?: number }} Match
 */

/**
 * @typedef {object} JournalEntry
 * @property {number} time The server's time in Unix milliseconds.
 * @property {number} client
 * @property {string} name
 * @property {number} db
 * @property {"client" | "transaction" | "script"} via
 * @property {string[]} command
 * @property {string | null} reply The reply on one line, or null if the command is blocked or never ran.
 * @property {boolean} lost Whether the connection was closed in place of the reply.
 */

/**
 * @param {any} reply Alternating names and values.
 * @returns {any}
 */
function parseMap(reply) {
  return Object.fromEntries(Array.from({ length: reply.length / 2 }, (_, pair) => reply.slice(2 * pair, 2 * pair + 2)));
}

/** A server on a free loopback port. It stops on `stop`, or when Node.js exits. Times are in milliseconds. */
class Server {
  /** @type {import("node:child_process").ChildProcess} */
  #process;
  #exit;
  /** @type {string | null} */
  #password;
  /** @type {Connection[]} */
  #idleConnections = [];
  /** @type {[string, string | undefined][]} */
  #previousEnvironment;

  /**
   * Starts a server. Unless `setEnvironment` is false, `process.env` points at it until `stop`.
   * @param {{ frozen?: boolean, seed?: number, config?: Record<string, string | number>, setEnvironment?: boolean }} [options]
   * @returns {Promise<Server>}
   */
  static async start({ frozen = false, seed, config = {}, setEnvironment = true } = {}) {
    const settings = { port: 0, clock: frozen ? "frozen" : "real", ...(seed === undefined ? {} : { seed }), ...config };
    const flags = Object.entries(settings).map(([name, value]) => `--${name}=${value}`);
    // The pipe on standard input closes however this process ends, and the server then stops.
    // Jest replaces `process.env` with a copy, which `spawn` would not use by default.
    const child = spawn(findBinary(), ["serve", "--stop-with-stdin", "--print-environment", ...flags], {
      detached: true,
      env: process.env,
    });
    const exit = once(child, "close");
    let diagnostics = "";
    child.stderr.on("data", (chunk) => (diagnostics += chunk));
    const [line] = await Promise.race([once(createInterface(child.stdout), "line"), exit]);
    if (typeof line !== "string") throw new Error(`redouble did not start: ${diagnostics.trim()}`);
    for (const handle of [child, ...child.stdio]) /** @type {any} */ (handle).unref();
    return new Server(child, exit, JSON.parse(line), setEnvironment);
  }

  /**
   * @private
   * @param {any} child
   * @param {Promise<unknown>} exit
   * @param {any} description
   * @param {boolean} setEnvironment
   */
  constructor(child, exit, description, setEnvironment) {
    this.#process = child;
    this.#exit = exit;
    this.#password = description.password;
    /** @type {string} */
    this.url = description.url;
    /** @type {string} */
    this.host = description.host;
    /** @type {number} */
    this.port = description.port;
    /**
     * The variables that point a client at this server, including replacements for inherited ones.
     * @type {Record<string, string>}
     */
    this.environment = description.environment;
    /**
     * The names of the inherited variables that `environment` replaces.
     * @type {string[]}
     */
    this.redirectedVariables = description.redirected;
    const variables = setEnvironment ? this.environment : {};
    this.#previousEnvironment = Object.keys(variables).map((name) => [name, process.env[name]]);
    Object.assign(process.env, variables);
    if (setEnvironment && this.redirectedVariables.length > 0) {
      process.stderr.write(`redouble: redirected to the test server: ${this.redirectedVariables.join(", ")}\n`);
    }
  }

  /** Stops the server, and restores `process.env`. */
  async stop() {
    for (const [name, value] of this.#previousEnvironment.splice(0)) {
      if (value === undefined) delete process.env[name];
      else process.env[name] = value;
    }
    for (const connection of this.#idleConnections.splice(0)) connection.close();
    for (const handle of [this.#process, ...this.#process.stdio]) /** @type {any} */ (handle).ref();
    this.#process.kill();
    await this.#exit;
  }

  /**
   * Runs any command. Concurrent calls have separate connections.
   * @param {Argument[]} args
   */
  async command(...args) {
    const connection = await this.#acquireConnection();
    try {
      return await connection.call(args);
    } finally {
      this.#idleConnections.push(connection);
    }
  }

  async #acquireConnection() {
    for (let connection; (connection = this.#idleConnections.pop()); connection.close()) {
      // A test may have disconnected it. A control command is exempt from fault rules and the journal.
      const error = await connection.call(["DOUBLE", "WAIT", "HELD", 0, 0]).then(() => null, (error) => error);
      if (error === null || error instanceof ReplyError) return connection;
    }
    const connection = new Connection(this.host, this.port);
    if (this.#password) await connection.call(["AUTH", this.#password]);
    return connection;
  }

  /** @param {Argument[]} args */
  async #sendControl(...args) {
    return Number(await this.command("DOUBLE", ...args));
  }

  async freezeClock() {
    await this.#sendControl("CLOCK", "FREEZE");
  }

  async resumeClock() {
    await this.#sendControl("CLOCK", "RESUME");
  }

  /**
   * Moves the clock forward. Every timer on the way has fired when this resolves.
   * @param {number} milliseconds
   */
  async advance(milliseconds) {
    await this.#sendControl("CLOCK", "ADVANCE", Math.round(milliseconds));
  }

  /** @param {Date | number} time A date, or Unix milliseconds. */
  async setClock(time) {
    await this.#sendControl("CLOCK", "SET", Math.round(Number(time)));
  }

  /**
   * @param {Match} match
   * @param {Argument[]} action
   */
  #addFault(match, ...action) {
    const filters = Object.entries(match).filter(([, value]) => value !== undefined);
    return this.#sendControl("FAULT", "ADD", ...action, ...filters.flat());
  }

  /**
   * Answers matching commands with `error`, code first. Like the next four, resolves to the rule's id.
   * @param {string} error
   * @param {Match} [match]
   */
  fail(error, match = {}) {
    return this.#addFault(match, "ERROR", error);
  }

  /**
   * Runs matching commands after this much real time.
   * @param {number} milliseconds
   * @param {Match} [match]
   */
  delay(milliseconds, match = {}) {
    return this.#addFault(match, "DELAY", Math.round(milliseconds));
  }

  /**
   * Closes the connection without running the command.
   * @param {Match} [match]
   */
  dropRequest(match = {}) {
    return this.#addFault(match, "DROP-REQUEST");
  }

  /**
   * Runs the command, then closes the connection without answering.
   * @param {Match} [match]
   */
  dropReply(match = {}) {
    return this.#addFault(match, "DROP-REPLY");
  }

  /**
   * Holds matching commands until `release`.
   * @param {Match} [match]
   */
  hold(match = {}) {
    return this.#addFault(match, "HOLD");
  }

  /**
   * Runs the commands that a `hold` rule is holding, and resolves to their number.
   * @param {number} rule
   */
  release(rule) {
    return this.#sendControl("RELEASE", rule);
  }

  /** @param {number} rule */
  async removeFault(rule) {
    await this.#sendControl("FAULT", "DEL", rule);
  }

  async clearFaults() {
    await this.#sendControl("FAULT", "CLEAR");
  }

  /** Waits until `count` clients are blocked. Resolves to false at the timeout. */
  async waitBlocked(count = 1, timeout = 5000) {
    return (await this.#sendControl("WAIT", "BLOCKED", count, timeout)) === 1;
  }

  /** Waits until `count` clients are held. Resolves to false at the timeout. */
  async waitHeld(count = 1, timeout = 5000) {
    return (await this.#sendControl("WAIT", "HELD", count, timeout)) === 1;
  }

  /**
   * Disconnects the clients, and refuses new ones for this much real time. Zero ends an outage.
   * @param {number} milliseconds
   */
  async outage(milliseconds) {
    await this.#sendControl("OUTAGE", Math.round(milliseconds));
  }

  /** @param {string} name */
  async save(name) {
    await this.#sendControl("SAVE", name);
  }

  /** @param {string} name */
  async restore(name) {
    await this.#sendControl("RESTORE", name);
  }

  async reset() {
    await this.#sendControl("RESET");
  }

  async startJournal() {
    await this.#sendControl("JOURNAL", "START");
  }

  async stopJournal() {
    await this.#sendControl("JOURNAL", "STOP");
  }

  /** @returns {Promise<{ entries: JournalEntry[], dropped: number }>} */
  async journal() {
    const { entries, dropped } = parseMap(await this.command("DOUBLE", "JOURNAL", "READ"));
    return { dropped, entries: entries.map(parseMap).map((/** @type {any} */ entry) => ({ ...entry, lost: entry.lost === 1 })) };
  }
}

module.exports = { Server };
