const { redis, OPENING_BALANCE, PRICES } = require("./shop");

redis.set("balance", OPENING_BALANCE);
redis.xgroup("CREATE", "orders", "payers", "$", "MKSTREAM");
for (const id of Object.keys(PRICES)) {
  redis.xadd("orders", "*", "id", id);
}
redis.quit();
