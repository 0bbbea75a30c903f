#!/usr/bin/env node
const { spawn } = require("node:child_process");
const { constants } = require("node:os");
const { isatty } = require("node:tty");
const { findBinary } = require("./binary.js");

const child = spawn(findBinary(), process.argv.slice(2), { stdio: "inherit" });
for (const signal of /** @type {const} */ (["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM"])) {
  // A terminal sends its keyboard signals to the child too.
  const reachesChild = isatty(0) && (signal === "SIGINT" || signal === "SIGQUIT");
  process.on(signal, () => reachesChild || child.kill(signal));
}
child.on("exit", (status, signal) => process.exit(signal ? 128 + constants.signals[signal] : status));
