// node-postgres parses the protocol itself, and so notices any stray message.
const assert = require("node:assert/strict");
const { Client } = require("pg");

const ssl = { rejectUnauthorized: false };
const db = new Client({ host: "127.0.0.1", port: process.env.PORT, user: "app", password: "hunter2", database: "postgres", ssl });
db.connect().then(async () => {
  assert.deepEqual((await db.query("SELECT add_funds($1)", [1])).rows, [{ add_funds: 3 }]);
  assert.deepEqual((await db.query("SELECT 1 AS a -- comment")).rows, [{ a: 1 }]);
  await assert.rejects(db.query("SELECT 1 / $1", [0]), /division by zero/);
  assert.equal((await db.query("SELECT 1; SELECT 2;")).length, 2);
  await db.end();
});
