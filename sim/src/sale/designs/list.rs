//! Designs on a plain list. A popped order lives only in its worker, so a crash loses it.

use super::begin;
use crate::sale::lock::{self, Lock};
use crate::sale::pay::{self, Payment};
use crate::sale::queue::ListQueue;
use crate::sale::schema::*;
use crate::sale::{Order, Sale};
use crate::{Client, Io, Model, Result};

const LIST: ListQueue = ListQueue(QUEUE);
const WORK_MS: u64 = 2000;

fn pushed(sale: &Sale) -> Model {
    sale.in_database().producer(sale, async |io: &Io, order: Order| LIST.push(io, &order.encode()).await)
}

/// Nothing keeps two orders of one user apart.
pub fn no_lock(sale: &Sale) -> Model {
    pushed(sale).workers("worker", sale.workers, async |io: &Io| {
        let Some(job) = LIST.wait(io, 5).await? else { return Ok(()) };
        pay::read_then_write(io, begin(io, &job).await?, 0).await.map(drop)
    })
}

/// One iteration of a worker that pays under a five-second lock on the buyer.
async fn under_user_lock(io: &Io, pay: impl AsyncFn(Order) -> Result<Payment>) -> Result {
    let Some(job) = LIST.wait(io, 5).await? else { return Ok(()) };
    let order = begin(io, &job).await?;
    if let Some(lock) = Lock::acquire(io, ("lock:user:", order.buyer), 5000, 3, 500).await? {
        let payment = io.summarize(async || pay(order).await).await;
        lock.release(io).await?;
        if payment? != Payment::Conflict {
            return Ok(());
        }
    }
    io.count("retry");
    LIST.push(io, &job).await
}

/// Safe until a worker outlives its lock.
pub fn user_lock(sale: &Sale) -> Model {
    let iteration = async |io: &Io| {
        under_user_lock(io, async |order| pay::read_then_write(io, order, WORK_MS).await).await
    };
    pushed(sale).scripts(&lock::SCRIPTS[..1]).workers("worker", sale.workers, iteration).retire_after(1000)
}

/// The holder writes a rising token into the row, so a worker that has outlived its lock cannot debit.
pub fn fenced_lock(sale: &Sale) -> Model {
    let iteration = async |io: &Io| under_user_lock(io, async |order| pay_fenced(io, order).await).await;
    pushed(sale).scripts(&lock::SCRIPTS[..1]).workers("worker", sale.workers, iteration).retire_after(1000)
}

async fn pay_fenced(io: &Io, order: Order) -> Result<Payment> {
    let fence = io.redis(&[&"INCR", &("fence:user:", order.buyer)]).await?.as_int().unwrap_or(0);
    let account = ACCOUNTS.update(order.buyer);
    if !io.sql(account.set(VERSION, fence).only_if(VERSION.below(fence))).await?.matched() {
        return Ok(Payment::Conflict);
    }
    let body = async || {
        let balance = pay::read(io, ACCOUNTS.select(order.buyer), BALANCE).await?;
        if balance < order.price {
            return Ok(Payment::Refused);
        }
        io.sleep(WORK_MS).await;
        let debit = account.set(BALANCE, balance - order.price).only_if(VERSION.equals(fence));
        if io.sql(debit).await?.matched() { pay::deliver(io, order).await } else { Ok(Payment::Conflict) }
    };
    pay::transaction(io, order, body).await
}

/// The lock is on the order, so two orders of one user still race.
pub fn order_lock(sale: &Sale) -> Model {
    let iteration = async |io: &Io| {
        let Some(job) = LIST.poll(io).await? else {
            io.sleep(1000).await;
            return Ok(());
        };
        let order = begin(io, &job).await?;
        let Some(lock) = Lock::try_acquire(io, ("lock:order:", order.id), 10_000).await? else {
            return Ok(());
        };
        if io.summarize(async || pay_with_backoff(io, order).await).await != Ok(Payment::Paid) {
            LIST.push_dead_letter(io, &job).await?;
        }
        lock.release(io).await
    };
    sale.in_database()
        .scripts(&lock::SCRIPTS[..1])
        .producer(sale, async |io: &Io, order: Order| LIST.append(io, &order.encode()).await)
        .workers("worker", sale.workers, iteration)
        .retire_after(500)
}

/// Errors are taken as transient, and a refusal as permanent.
async fn pay_with_backoff(io: &Io, order: Order) -> Result<Payment> {
    for backoff_ms in [1000, 2000, 4000] {
        match pay::read_then_write(io, order, 0).await {
            Err(_) => io.count("retry"),
            payment => return payment,
        }
        io.sleep_between(backoff_ms, backoff_ms * 3 / 2).await;
    }
    pay::read_then_write(io, order, 0).await
}
