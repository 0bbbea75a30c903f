//! The ways to pay that designs share.

use super::Order;
use super::schema::*;
use crate::sql::{Column, SqlError, Statement};
use crate::{Client, Error, Io, Result};

/// How an attempt to pay ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Payment {
    Paid,
    /// There was no money or no stock. The job is finished.
    Refused,
    /// Another worker was in the way. The job should be tried again.
    Conflict,
}

/// Runs `body` in a transaction, which is committed only if it pays.
pub async fn transaction(io: &Io, order: Order, body: impl AsyncFn() -> Result<Payment>) -> Result<Payment> {
    io.sql(Statement::Begin).await?;
    let payment = io.summarize(body).await;
    if payment == Ok(Payment::Refused) {
        io.note(REFUSED_NOTE, order.id).await;
    }
    match payment {
        Ok(Payment::Paid) => io.sql(Statement::Commit).await.and(payment),
        Ok(_) => io.sql(Statement::Rollback).await.and(payment),
        Err(error) => Err(abandon(io, error).await),
    }
}

/// Rolls back after an error, unless the error has done so already.
pub async fn abandon(io: &Io, error: Error) -> Error {
    if !matches!(error, Error::Disconnected | Error::Sql(SqlError::Deadlock | SqlError::Gone)) {
        // If this fails too, the connection is gone and the transaction with it.
        let _ = io.sql(Statement::Rollback).await;
    }
    error
}

/// One column of the row that a statement reads.
pub async fn read(io: &Io, statement: Statement, column: Column) -> Result<i64> {
    Ok(io.sql(statement).await?.row().map_or(0, |row| row[column]))
}

pub async fn debit(io: &Io, order: Order) -> Result {
    io.sql(ACCOUNTS.update(order.buyer).add(BALANCE, -order.price)).await.map(drop)
}

pub async fn credit(io: &Io, order: Order) -> Result<Payment> {
    io.sql(ACCOUNTS.update(order.seller).add(BALANCE, order.price)).await.map(|_| Payment::Paid)
}

/// Takes a unit of stock if there is one, and then credits the seller.
pub async fn deliver(io: &Io, order: Order) -> Result<Payment> {
    let take_unit = STOCK.update(order.seller).add(UNITS, -1).only_if(UNITS.at_least(1));
    if io.sql(take_unit).await?.matched() { credit(io, order).await } else { Ok(Payment::Refused) }
}

/// Reads the balance with no lock, works for a while, and writes back the difference.
pub async fn read_then_write(io: &Io, order: Order, work_ms: u64) -> Result<Payment> {
    let body = async || {
        let balance = read(io, ACCOUNTS.select(order.buyer), BALANCE).await?;
        if balance < order.price {
            return Ok(Payment::Refused);
        }
        io.sleep(work_ms).await;
        io.sql(ACCOUNTS.update(order.buyer).set(BALANCE, balance - order.price)).await?;
        deliver(io, order).await
    };
    transaction(io, order, body).await
}

/// The buyer's and the seller's account, lower id first.
pub fn ascending(order: Order) -> [i64; 2] {
    [order.buyer.min(order.seller), order.buyer.max(order.seller)]
}

/// Locks the accounts in the given order, and tells whether the buyer can pay.
pub async fn lock_accounts(io: &Io, order: Order, accounts: [i64; 2]) -> Result<bool> {
    let mut affordable = false;
    for account in accounts {
        let balance = read(io, ACCOUNTS.lock(account), BALANCE).await?;
        affordable |= account == order.buyer && balance >= order.price;
    }
    Ok(affordable)
}

/// Pays under row locks that are taken in the given order.
pub async fn under_row_locks(io: &Io, order: Order, accounts: [i64; 2]) -> Result<Payment> {
    let body = async || {
        if !lock_accounts(io, order, accounts).await? {
            return Ok(Payment::Refused);
        }
        debit(io, order).await?;
        deliver(io, order).await
    };
    transaction(io, order, body).await
}

/// Tries a transaction up to five times.
pub async fn retry_transaction(io: &Io, attempt: impl AsyncFn() -> Result<Payment>) -> Result<Payment> {
    let tries = async || {
        for _ in 1..5 {
            match attempt().await {
                Err(_) => io.count("retry"),
                payment => return payment,
            }
        }
        attempt().await
    };
    io.summarize(tries).await
}

/// Pays under row locks that are taken in ascending order, so that two payments cannot deadlock.
pub async fn ordered_rows(io: &Io, order: Order) -> Result<Payment> {
    retry_transaction(io, async || under_row_locks(io, order, ascending(order)).await).await
}
