// MariaDB's own connector: bulk execution, and a prepare that is pipelined with its execution.
const assert = require("node:assert/strict");
const mariadb = require("mariadb");

mariadb.createConnection({ host: "127.0.0.1", port: process.env.PORT, user: "root", database: "test" }).then(async (db) => {
  await db.batch("INSERT INTO accounts VALUES (?, ?)", [[11, 1], [12, 2], [13, 3]]);
  const read = (id) => db.execute("SELECT balance FROM accounts WHERE id = ?", [id]);
  const results = await Promise.all([read(12), read(13)]);
  assert.deepEqual(results.map(([row]) => row.balance), [2, 3]);
  await db.end();
});
