const { spawn } = require("node:child_process");
const { once } = require("node:events");
const { findBinary } = require("./binary.js");

/**
 * The command's flags in camel case, such as `{ runs: 50, faults: ["crash"], keepGoing: true }`.
 * @typedef {Record<string, string | number | boolean | string[] | undefined>} Flags
 */

/** A search found a violation, was incomplete, or could not start. The message has the story. */
class SearchFailure extends Error {
  name = "SearchFailure";

  /**
   * @param {string} output
   * @param {number | null} status
   */
  constructor(output, status) {
    super(`redouble exited with status ${status}\n${output}`);
    /** 1 for a violation, 2 for bad usage, 3 for an incomplete search. */
    this.status = status;
    /** The paths of the findings' HTML timelines. */
    this.timelines = Array.from(output.matchAll(/^Timeline: (.+)$/gm), (match) => match[1]);
  }
}

/**
 * @param {string} command
 * @param {string} path
 * @param {Flags} flags
 */
async function runSearch(command, path, flags) {
  const args = Object.entries(flags).flatMap(([name, value]) => {
    const flag = `--${name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;
    if (value === undefined || value === false) return [];
    return value === true ? flag : `${flag}=${Array.isArray(value) ? value.join(",") || "none" : value}`;
  });
  const child = spawn(findBinary(), [command, "--timelines", ...args, "--", path], {
    env: process.env,
    stdio: ["ignore", "pipe", "pipe"],
  });
  // A test runner's timeout must not leave the search running.
  const terminate = () => child.kill();
  process.once("exit", terminate);
  let output = "";
  for (const stream of [child.stdout, child.stderr]) stream.setEncoding("utf8").on("data", (text) => (output += text));
  const [status] = await once(child, "close");
  process.off("exit", terminate);
  if (status !== 0) throw new SearchFailure(output, status);
  return output;
}

/**
 * Runs `redouble hunt`. Resolves to its summary if the verdict is `held`, and otherwise rejects with a `SearchFailure`.
 * @param {string} plan
 * @param {Flags} [flags]
 */
function hunt(plan, flags = {}) {
  return runSearch("hunt", plan, flags);
}

/**
 * Runs `redouble prove`. Resolves to its summary if the verdict is `proved`, and otherwise rejects.
 * @param {string} plan
 * @param {Flags} [flags]
 */
function prove(plan, flags = {}) {
  return runSearch("prove", plan, flags);
}

/**
 * Runs `redouble replay`. Rejects if the saved violation still occurs.
 * @param {string} trace
 */
function replay(trace) {
  return runSearch("replay", trace, {});
}

module.exports = { SearchFailure, hunt, prove, replay };
