// A BullMQ worker whose job outlasts its lock unless that is renewed. With an argument, it queues two jobs.
const { setTimeout } = require("node:timers/promises");
const { Queue, Worker } = require("bullmq");
const Redis = require("ioredis");

const connection = new Redis(process.env.REDIS_URL, { maxRetriesPerRequest: null });

if (process.argv[2]) {
  const jobs = [1, 2].map((order) => ({ name: "charge", data: { order } }));
  new Queue("orders", { connection }).addBulk(jobs).then(() => process.exit(0));
} else {
  const charge = async (job) => {
    await setTimeout(70000);
    await connection.incr(`charged:${job.data.order}`);
  };
  new Worker("orders", charge, { connection }).on("error", (error) => console.log(error.message));
}
