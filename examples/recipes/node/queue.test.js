// Run with: redouble run -- node --test --test-concurrency=1

const assert = require("node:assert/strict");
const { after, beforeEach, test } = require("node:test");
const Redis = require("ioredis");

const redis = new Redis(process.env.REDIS_URL);
beforeEach(() => redis.call("DOUBLE", "RESET"));
after(() => redis.quit());

test("a worker gives up after a minute with no job", async (t) => {
  const worker = new Redis(process.env.REDIS_URL);
  t.after(() => worker.quit());
  const job = worker.brpop("jobs", 60);
  assert.equal(await redis.call("DOUBLE", "WAIT", "BLOCKED", 1, 5000), 1);
  await redis.call("DOUBLE", "CLOCK", "ADVANCE", 60_000);
  assert.equal(await job, null);
});

test("ioredis sends a command again when its reply is lost", async () => {
  await redis.call("DOUBLE", "FAULT", "ADD", "DROP-REPLY", "COMMAND", "INCRBY", "TIMES", 1);
  assert.equal(await redis.incrby("charged", 60), 120);
});
