// Exits with 0 if the books are right. Otherwise it prints the broken rule as "kind: detail".
const { redis, OPENING_BALANCE, PRICES } = require("./shop");

async function brokenRule() {
  const outcomes = await redis.hgetall("outcomes");
  const debited = OPENING_BALANCE - (await redis.get("balance"));
  const owed = Object.values(PRICES).reduce((sum, price) => sum + price);
  const lost = Object.keys(PRICES).find((id) => !outcomes[id]);
  if (lost) return `lost-order: order ${lost} has no outcome`;
  if (debited > owed) return `duplicate-charge: ${debited} was debited for ${owed} of goods`;
  if (debited < owed) return `failed-order: the buyer could afford ${owed}, and paid ${debited}`;
  return null;
}

brokenRule().then((broken) => {
  console.log(broken ?? "the books are right");
  process.exit(broken ? 1 : 0);
});
