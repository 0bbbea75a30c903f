// A sample worker. To run your own, change `command` in redouble.toml.
const { Worker } = require("bullmq");
const Redis = require("ioredis");

const connection = new Redis(process.env.REDIS_URL, { maxRetriesPerRequest: null });
const chargeOrder = (job) => connection.hincrby("charges", job.data.orderId, 1);
new Worker("orders", chargeOrder, { connection }).on("error", (error) => console.log(error.message));
