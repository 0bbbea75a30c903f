// Enqueues the jobs of one run. Two or three that compete for the same data are enough.
const { Queue } = require("bullmq");
const Redis = require("ioredis");

const connection = new Redis(process.env.REDIS_URL);
const jobs = [1, 2].map((orderId) => ({ name: "charge", data: { orderId } }));
new Queue("orders", { connection }).addBulk(jobs).then(() => process.exit(0));
