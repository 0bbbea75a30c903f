// A minimal RESP2 client for the control commands, so that the package has no dependency.

const net = require("node:net");

/** @typedef {string | number | Uint8Array} Argument */
/** @typedef {string | number | null | ReplyError | unknown[]} Reply */

/** The server answered with an error. */
class ReplyError extends Error {}

class Connection {
  #socket;
  #chunks;
  #input = Buffer.alloc(0);

  /**
   * @param {string} host
   * @param {number} port
   */
  constructor(host, port) {
    this.#socket = net.connect({ host, port, noDelay: true });
    // The pending or the next call reports the error.
    this.#socket.on("error", () => {});
    this.#chunks = this.#socket[Symbol.asyncIterator]();
  }

  /**
   * @param {Argument[]} args
   * @returns {Promise<Reply>}
   */
  async call(args) {
    const encoded = args.map((arg) => (typeof arg === "object" ? arg : Buffer.from(String(arg))));
    const parts = encoded.flatMap((arg) => [Buffer.from(`$${arg.length}\r\n`), arg, Buffer.from("\r\n")]);
    this.#socket.ref().write(Buffer.concat([Buffer.from(`*${args.length}\r\n`), ...parts]));
    const reply = await this.#readReply();
    // An idle connection must not keep the test process alive.
    this.#socket.unref();
    if (reply instanceof ReplyError) throw reply;
    return reply;
  }

  close() {
    this.#socket.destroy();
  }

  /** @param {number} length */
  async #fillInput(length) {
    const chunks = [this.#input];
    for (let total = this.#input.length; total < length; ) {
      const { done, value } = await this.#chunks.next();
      if (done) throw new Error("redouble closed the connection");
      chunks.push(value);
      total += value.length;
    }
    if (chunks.length > 1) this.#input = Buffer.concat(chunks);
  }

  /** @param {number} length The number of bytes before the CRLF. */
  async #readText(length) {
    await this.#fillInput(length + 2);
    const text = this.#input.toString("utf8", 0, length);
    this.#input = this.#input.subarray(length + 2);
    return text;
  }

  /** @returns {Promise<Reply>} */
  async #readReply() {
    while (!this.#input.includes("\r\n")) await this.#fillInput(this.#input.length + 1);
    const line = await this.#readText(this.#input.indexOf("\r\n"));
    const text = line.slice(1);
    if (line === "$-1" || line === "*-1") return null;
    if (line[0] === "+") return text;
    if (line[0] === "-") return new ReplyError(text);
    if (line[0] === ":") return Number(text);
    if (line[0] === "$") return this.#readText(Number(text));
    if (line[0] !== "*") throw new Error(`expected a RESP2 reply from redouble, got ${JSON.stringify(line)}`);
    const items = [];
    while (items.length < Number(text)) items.push(await this.#readReply());
    return items;
  }
}

module.exports = { Connection, ReplyError };
