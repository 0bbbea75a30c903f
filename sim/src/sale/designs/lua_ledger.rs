//! The books are in Redis, and one script does everything. It is as safe as Redis is durable.

use super::stream::masters;
use crate::sale::queue::{Entry, StreamGroup};
use crate::sale::schema::*;
use crate::sale::{Order, Sale};
use crate::{Arg, Io, Model, Script};

static SETTLE: Script = Script::new(
    "-- settle an order
    local balances, stock, outcomes, stream = unpack(KEYS)
    local order, buyer, seller, price, paid, refused, group, entry = unpack(ARGV)
    if redis.call('HEXISTS', outcomes, order) == 0 then
        local affordable = tonumber(redis.call('HGET', balances, buyer) or 0) >= tonumber(price)
        if affordable and tonumber(redis.call('HGET', stock, seller) or 0) > 0 then
            redis.call('HINCRBY', balances, buyer, '-' .. price)
            redis.call('HINCRBY', stock, seller, -1)
            redis.call('HINCRBY', balances, seller, price)
            redis.call('HSET', outcomes, order, paid)
        else
            redis.call('HSET', outcomes, order, refused)
        end
    end
    return redis.call('XACK', stream, group, entry)",
);

pub fn lua_ledger(sale: &Sale) -> Model {
    let settle = async |io: &Io, Order { id, buyer, seller, price }: Order, entry: &Entry| {
        let keys: [&dyn Arg; 4] = [&BALANCES_KEY, &STOCK_KEY, &OUTCOMES_KEY, &QUEUE];
        let args: [&dyn Arg; 8] =
            [&id, &buyer, &seller, &price, &PAID, &REFUSED, &StreamGroup::GROUP, &entry.id];
        SETTLE.run(io, &keys, &args).await.map(drop)
    };
    masters(sale.in_redis().scripts(&[&SETTLE]), sale, true, settle)
}
