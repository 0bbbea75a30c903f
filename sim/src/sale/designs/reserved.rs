//! Designs on a reserved queue. An order comes back after a crash, even if it was already paid.

use super::begin;
use crate::sale::lock::{self, Lock};
use crate::sale::pay::{self, Payment};
use crate::sale::queue::ReservedQueue;
use crate::sale::schema::*;
use crate::sale::{Order, Sale};
use crate::sql::SqlError;
use crate::{Arg, Client, Error, Io, Model, Result};

const JOBS: ReservedQueue = ReservedQueue(QUEUE);
const RETRY_MS: u64 = 2000;

/// Workers that finish a job when `handle` pays or refuses, and otherwise have it tried again.
fn queue_workers(
    sale: &Sale,
    handle: impl AsyncFn(&Io, Order) -> Result<Payment> + Clone + Send + Sync + 'static,
) -> Model {
    let iteration = async move |io: &Io| {
        let Some(job) = JOBS.reserve(io).await? else {
            io.sleep(3000).await;
            return Ok(());
        };
        let order = begin(io, &job.data).await?;
        if job.attempts > ReservedQueue::TRIES {
            return JOBS.release(io, &job, 0).await;
        }
        match io.summarize(async || handle(io, order).await).await {
            Ok(Payment::Paid | Payment::Refused) => JOBS.finish(io, &job).await,
            Err(Error::Sql(SqlError::Deadlock)) => JOBS.release(io, &job, 1000 << job.attempts).await,
            Ok(Payment::Conflict) | Err(_) => JOBS.release(io, &job, RETRY_MS).await,
        }
    };
    sale.in_database()
        .scripts(&ReservedQueue::SCRIPTS)
        .producer(sale, async |io: &Io, order: Order| JOBS.push(io, &order.encode()).await)
        .workers("worker", sale.workers, iteration)
}

/// The buyer's row is locked first, so two users who buy from each other deadlock.
pub fn unordered_rows(sale: &Sale) -> Model {
    queue_workers(sale, async |io: &Io, order: Order| {
        pay::under_row_locks(io, order, [order.buyer, order.seller]).await
    })
}

/// Rows are locked in ascending order.
pub fn ordered_rows(sale: &Sale) -> Model {
    queue_workers(sale, pay::ordered_rows)
}

/// Each statement is atomic, and nothing holds them together.
pub fn atomic_update(sale: &Sale) -> Model {
    queue_workers(sale, async |io: &Io, order: Order| {
        let buyer = ACCOUNTS.update(order.buyer);
        if !io.sql(buyer.add(BALANCE, -order.price).only_if(BALANCE.at_least(order.price))).await?.matched() {
            io.note(REFUSED_NOTE, order.id).await;
            return Ok(Payment::Refused);
        }
        let payment = pay::deliver(io, order).await?;
        if payment == Payment::Refused {
            io.sql(buyer.add(BALANCE, order.price)).await?;
            io.note(REFUSED_NOTE, order.id).await;
        }
        Ok(payment)
    })
}

/// The debit requires the version that was read.
pub fn optimistic(sale: &Sale) -> Model {
    queue_workers(sale, async |io: &Io, order: Order| {
        let body = async || {
            let account = io.sql(ACCOUNTS.select(order.buyer)).await?.row().unwrap_or_default();
            if account[BALANCE] < order.price {
                return Ok(Payment::Refused);
            }
            let debit = ACCOUNTS.update(order.buyer).add(BALANCE, -order.price).add(VERSION, 1);
            match io.sql(debit.only_if(VERSION.equals(account[VERSION]))).await?.matched() {
                true => pay::deliver(io, order).await,
                false => Ok(Payment::Conflict),
            }
        };
        pay::transaction(io, order, body).await
    })
}

/// A ten-second lock on the product is all that guards the stock.
pub fn cache_lock(sale: &Sale) -> Model {
    let handle = async |io: &Io, order: Order| {
        let lock = Lock::try_acquire(io, ("lock:product:", order.seller), 10_000).await?;
        sell_under(io, order, lock).await
    };
    queue_workers(sale, handle).scripts(&lock::SCRIPTS)
}

/// The same with a concurrency limiter whose one slot lasts a minute, and for which a worker waits 3 s.
pub fn funnel(sale: &Sale) -> Model {
    let wait_ms = sale.funnel_wait_ms.unwrap_or(0);
    let handle = async move |io: &Io, order: Order| {
        let slot = Lock::funnel(io, ("funnel:product:", order.seller), 60_000, wait_ms).await?;
        sell_under(io, order, slot).await
    };
    queue_workers(sale, handle).scripts(&lock::SCRIPTS)
}

async fn sell_under(io: &Io, order: Order, lock: Option<Lock<impl Arg>>) -> Result<Payment> {
    let Some(lock) = lock else { return Ok(Payment::Conflict) };
    let body = async || {
        let in_stock = pay::read(io, STOCK.select(order.seller), UNITS).await? > 0;
        if !in_stock || !pay::lock_accounts(io, order, pay::ascending(order)).await? {
            return Ok(Payment::Refused);
        }
        pay::debit(io, order).await?;
        io.sql(STOCK.update(order.seller).add(UNITS, -1)).await?;
        pay::credit(io, order).await
    };
    let payment = pay::retry_transaction(io, async || pay::transaction(io, order, body).await).await;
    lock.release(io).await?;
    payment
}
