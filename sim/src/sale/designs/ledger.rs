//! The design that survives. The database is the truth, and Redis only says what to look at next.

use super::stream::{is_group_gone, next_entry, with_group};
use crate::sale::queue::StreamGroup;
use crate::sale::schema::*;
use crate::sale::{Order, Sale, pay};
use crate::sql::{SqlError, Statement};
use crate::{Arg, Client, Error, Io, Model, Result, Script};

/// A part to leave out, in order to show that it is needed.
#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    NoSweeper,
    /// The order is read without a lock, and its outcome written unconditionally.
    UnlockedOrder,
    /// The balance is read plainly before any shared row is locked.
    StaleBalance,
    /// Finished orders are recorded in Redis, not in the database.
    RedisOutcomes,
}

/// The orders that Redis has been given. Each has an entry that is waiting or pending, or is finished.
const QUEUED: &str = "orders:queued";
const FINISHED: &str = "orders:finished";

static ENQUEUE: Script = Script::new(
    "-- queue the orders that are new to Redis, after creating the group if one is named
    if ARGV[1] ~= '' then redis.pcall('XGROUP', 'CREATE', KEYS[1], ARGV[1], '0', 'MKSTREAM') end
    for order = 2, #ARGV do
        if redis.call('SADD', KEYS[2], ARGV[order]) == 1 then
            redis.call('XADD', KEYS[1], '*', 'order', ARGV[order])
        end
    end",
);

pub fn ledger(sale: &Sale, flaw: Option<Flaw>) -> Model {
    with_group(sale.in_database())
        .table(&ORDERS)
        .abort_idle_transactions(120_000)
        .producer(sale, submit)
        .workers("worker", sale.workers, async move |io: &Io| work(io, flaw).await)
        .workers("sweeper", usize::from(flaw != Some(Flaw::NoSweeper)), sweep)
}

async fn submit(io: &Io, order: Order) -> Result {
    let insert = async || match io
        .sql(ORDERS.insert(order.id, &[PENDING, order.buyer, order.seller, order.price]))
        .await
    {
        // An earlier try took effect, and its reply was lost.
        Ok(_) | Err(Error::Sql(SqlError::DuplicateKey)) => Ok(()),
        Err(error) => Err(error),
    };
    io.retry(500, insert).await;
    ENQUEUE.eval(io, &[&QUEUE, &QUEUED], &[&"", &order.id]).await.map(drop)
}

/// Puts back whatever Redis has lost or was never told.
async fn sweep(io: &Io) -> Result {
    io.sleep(30_000).await;
    let pending = io.sql(ORDERS.find_older(STATUS.equals(PENDING), 10)).await?.ids();
    for (batch, ids) in pending.chunks(500).enumerate() {
        // A long backlog is mostly in the stream already, so there is no hurry.
        if batch > 0 {
            io.sleep(10_000).await;
        }
        let ids = ids.iter().map(|id| id as &dyn Arg);
        let args: Vec<&dyn Arg> = [&StreamGroup::GROUP as &dyn Arg].into_iter().chain(ids).collect();
        ENQUEUE.eval(io, &[&QUEUE, &QUEUED], &args).await?;
    }
    Ok(())
}

async fn work(io: &Io, flaw: Option<Flaw>) -> Result {
    let entry = match next_entry(io, true).await {
        Ok(Some(entry)) => entry,
        Ok(None) => return Ok(()),
        Err(error) if is_group_gone(&error) => {
            io.sleep(2000).await;
            return Ok(());
        }
        Err(error) => return Err(error),
    };
    let id: i64 = entry.data.parse().map_err(|_| Error::Unexpected(entry.data.clone()))?;
    io.job(id as u64).await;
    let in_redis = flaw == Some(Flaw::RedisOutcomes);
    if !in_redis || io.redis(&[&"SISMEMBER", &FINISHED, &id]).await?.as_int() == Some(0) {
        io.retry(500, async || settle_once(io, id, flaw).await).await;
    }
    if in_redis {
        io.redis(&[&"SADD", &FINISHED, &id]).await?;
    }
    io.redis(&[&"XACKDEL", &QUEUE, &StreamGroup::GROUP, &"IDS", &1, &entry.id]).await.map(drop)
}

/// One transaction, which does nothing unless the order is still pending.
async fn settle_once(io: &Io, id: i64, flaw: Option<Flaw>) -> Result {
    io.sql(Statement::Begin).await?;
    match io.summarize(async || settle(io, id, flaw).await).await {
        Ok(()) => io.sql(Statement::Commit).await.map(drop),
        Err(error) => Err(pay::abandon(io, error).await),
    }
}

async fn settle(io: &Io, id: i64, flaw: Option<Flaw>) -> Result {
    let read_order = if flaw == Some(Flaw::UnlockedOrder) { ORDERS.select(id) } else { ORDERS.lock(id) };
    let Some(row) = io.sql(read_order).await?.row().filter(|row| row[STATUS] == PENDING) else {
        return Ok(());
    };
    let order = Order { id, buyer: row[BUYER], seller: row[SELLER], price: row[PRICE] };

    let affordable = if flaw == Some(Flaw::StaleBalance) {
        let balance = pay::read(io, ACCOUNTS.select(order.buyer), BALANCE).await?;
        pay::lock_accounts(io, order, pay::ascending(order)).await?;
        balance >= order.price
    } else {
        pay::lock_accounts(io, order, pay::ascending(order)).await?
    };
    let sold = affordable && pay::read(io, STOCK.lock(order.seller), UNITS).await? > 0;
    if sold {
        pay::debit(io, order).await?;
        pay::deliver(io, order).await?;
    }

    if flaw != Some(Flaw::RedisOutcomes) {
        io.sql(ORDERS.update(id).set(STATUS, if sold { PAID } else { REFUSED })).await?;
    } else if !sold {
        io.note(REFUSED_NOTE, id).await;
    }
    Ok(())
}
