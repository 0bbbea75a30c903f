// A shop that lives in Redis, with its orders in a stream.
const Redis = require("ioredis");

const redis = new Redis(process.env.REDIS_URL);
const OPENING_BALANCE = 100000;
const PRICES = { 1: 30000, 2: 20000 };

/** Calls `pay(id, price)` for each order, new or abandoned for a minute, and then acknowledges it. */
async function consume(pay) {
  const name = `worker-${process.env.REDOUBLE_WORKER ?? 0}`;
  for (;;) {
    await redis.xreadgroup("GROUP", "payers", name, "COUNT", 1, "BLOCK", 5000, "STREAMS", "orders", ">");
    await redis.xautoclaim("orders", "payers", name, 60000, 0, "COUNT", 1, "JUSTID");
    // Working from the pending list also covers an entry whose reply was lost.
    for (const [entry] of await redis.xpending("orders", "payers", "-", "+", 10, name)) {
      const [[, [, id]]] = await redis.xrange("orders", entry, entry);
      console.log(`order ${id} ${await pay(id, PRICES[id])}`);
      await redis.xack("orders", "payers", entry);
    }
  }
}

module.exports = { redis, consume, OPENING_BALANCE, PRICES };
