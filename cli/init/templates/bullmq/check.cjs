// Exits with 0 if the result is correct, and otherwise prints `kind: detail`.
const Redis = require("ioredis");

new Redis(process.env.REDIS_URL).hgetall("charges").then((charges) => {
  for (const orderId of [1, 2]) {
    const chargeCount = Number(charges[orderId] ?? 0);
    if (chargeCount !== 1) {
      const kind = chargeCount ? "duplicate-charge" : "lost-order";
      console.log(`${kind}: order ${orderId} was charged ${chargeCount} times`);
      process.exit(1);
    }
  }
  process.exit(0);
});
