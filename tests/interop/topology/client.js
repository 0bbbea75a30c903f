// ioredis through Sentinel or Cluster, and BullMQ on the cluster. Usage: client.js sentinel|cluster
const assert = require("node:assert/strict");
const { once } = require("node:events");
const { Queue, Worker } = require("bullmq");
const Redis = require("ioredis");

const control = new Redis(process.env.REDIS_URL);
const sendControl = (line) => control.call("DOUBLE", ...line.split(" "));

async function useSentinel() {
  const sentinels = process.env.REDIS_SENTINELS.split(",").map((address) => ({ host: "127.0.0.1", port: address.split(":")[1] }));
  const client = new Redis({ sentinels, name: "mymaster", failoverDetector: true }).on("error", () => {});
  assert.equal(await client.incr("b"), 1);
  const reconnected = once(client, "ready");
  await new Redis(sentinels[0]).sentinel("FAILOVER", "mymaster");
  await reconnected;
  assert.equal(await client.incr("b"), 2);
  assert.equal((await control.role())[0], "slave");
}

async function useCluster() {
  const connect = () => new Redis.Cluster([process.env.REDIS_URL], { redisOptions: { maxRetriesPerRequest: null } });
  const client = connect();
  const queue = new Queue("{b}", { connection: client });
  const worker = new Worker("{b}", async (job) => job.data, { connection: connect() }).on("error", () => {});
  let expected = 0;
  for (const line of ["NODE LIST", "SLOT MIGRATE 3300 1", "SLOT FINISH 3300", "NODE FAILOVER 4"]) {
    await sendControl(line);
    assert.equal(await client.incr("b"), ++expected);
    // While its slot migrates, a script with several keys gets TRYAGAIN, as in Redis.
    if (line.includes("MIGRATE")) continue;
    const completed = new Promise((resolve) => worker.once("completed", (_, result) => resolve(result)));
    await queue.add("job", expected);
    assert.equal(await completed, expected);
  }
}

(process.argv[2] === "sentinel" ? useSentinel : useCluster)().then(() => {
  console.log("passed");
  process.exit(0);
});
