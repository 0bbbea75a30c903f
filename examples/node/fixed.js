// The repair: the script debits only when it is the first to record an outcome for the order.
const { redis, consume } = require("./shop");

const PAY_ONCE = `
  local can_pay = tonumber(redis.call('GET', KEYS[1])) >= tonumber(ARGV[2])
  local is_first = redis.call('HSETNX', KEYS[2], ARGV[1], can_pay and 'paid' or 'refused') == 1
  if is_first and can_pay then redis.call('DECRBY', KEYS[1], ARGV[2]) end
  return redis.call('HGET', KEYS[2], ARGV[1])`;

consume((id, price) => redis.eval(PAY_ONCE, 2, "balance", "outcomes", id, price));
