// The payment is atomic. The bug: an order that comes again is paid again.
const { redis, consume } = require("./shop");

const PAY = `
  local outcome = tonumber(redis.call('GET', KEYS[1])) >= tonumber(ARGV[2]) and 'paid' or 'refused'
  if outcome == 'paid' then redis.call('DECRBY', KEYS[1], ARGV[2]) end
  redis.call('HSET', KEYS[2], ARGV[1], outcome)
  return outcome`;

consume((id, price) => redis.eval(PAY, 2, "balance", "outcomes", id, price));
