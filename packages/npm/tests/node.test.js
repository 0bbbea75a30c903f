const assert = require("node:assert/strict");
const fs = require("node:fs");
const { test } = require("node:test");
const Redis = require("ioredis");
const { ReplyError, Server, hunt, prove, replay } = require("redouble");

async function startWithClient(context, options) {
  const server = await Server.start(options);
  const client = new Redis(process.env.REDIS_URL);
  context.after(() => (client.disconnect(), server.stop()));
  return { server, client };
}

test("a lock expires", async (context) => {
  const { server, client } = await startWithClient(context, { frozen: true, config: { requirepass: "p@ss" } });
  assert.equal(await client.set("lock", "first", "PX", 5000, "NX"), "OK");
  await server.advance(4999);
  assert.equal(await client.set("lock", "second", "PX", 5000, "NX"), null);
  await server.advance(1);
  assert.equal(await client.set("lock", "second", "PX", 5000, "NX"), "OK");
});

test("faults and the journal", async (context) => {
  const { server, client } = await startWithClient(context);
  await server.startJournal();
  await server.dropReply({ command: "INCRBY", times: 1 });
  assert.equal(await client.incrby("charged", 60), 120);
  const charges = (await server.journal()).entries.filter((entry) => entry.command[0] === "incrby");
  assert.deepEqual(charges.map((entry) => entry.lost), [true, false]);

  const rule = await server.hold({ command: "GET" });
  const held = client.get("charged");
  assert.ok(await server.waitHeld());
  assert.equal(await server.release(rule), 1);
  assert.equal(await held, "120");
});

test("commands survive large replies, errors and a killed connection", async (context) => {
  const { server, client } = await startWithClient(context);
  const value = "é\r\n".repeat(300_000);
  await server.command("SET", "key", value);
  await client.client("KILL", "TYPE", "normal");
  assert.deepEqual(await server.command("MGET", "key", "absent"), [value, null]);
  await assert.rejects(server.restore("missing"), ReplyError);
});

test("inherited variables are redirected and restored", async () => {
  process.env.BROKER = "redis://other.invalid/2";
  const server = await Server.start();
  assert.equal(process.env.BROKER, `${server.url}/2`);
  await server.stop();
  assert.equal(process.env.BROKER, "redis://other.invalid/2");
  delete process.env.BROKER;
});

test("a wrong setting is named", () => assert.rejects(Server.start({ config: { "no-such": 1 } }), /no-such/));

test("searches fail with the story and the timeline", async () => {
  const failure = await hunt("plans/bug.toml", { faults: [] }).catch((error) => error);
  assert.match(failure.message, /SET count 1[^]*lost-update/);
  assert.match(fs.readFileSync(failure.timelines[0], "utf8"), /lost-update/);
  await assert.rejects(replay(failure.timelines[0].replace(/html$/, "json")), /lost-update/);
  await hunt("plans/ok.toml", { runs: 3, keepGoing: true });
  assert.match(await prove("plans/ok.toml", { maxFaults: 0 }), /proved/);
});
