//! Where a sale keeps its money, stock and orders, and how it is set up.

use std::sync::Arc;

use super::record::Record;
use super::{Order, Sale};
use crate::sql::{Column, Table};
use crate::{Client, Io, Model, Result, Script};

pub static ACCOUNTS: Table = Table::new("accounts", &["balance", "version"]);
pub const BALANCE: Column = Column(0);
/// An optimistic version, or a fencing token.
pub const VERSION: Column = Column(1);

pub static STOCK: Table = Table::new("stock", &["units"]);
pub const UNITS: Column = Column(0);

pub static ORDERS: Table = Table::new("orders", &["status", "buyer", "seller", "price"]);
pub const STATUS: Column = Column(0);
pub const BUYER: Column = Column(1);
pub const SELLER: Column = Column(2);
pub const PRICE: Column = Column(3);
pub const PENDING: i64 = 0;
pub const PAID: i64 = 1;
pub const REFUSED: i64 = 2;

/// The key of every design's queue.
pub const QUEUE: &str = "orders";

/// Hashes, for a design that keeps its books in Redis.
pub const BALANCES_KEY: &str = "balances";
pub const STOCK_KEY: &str = "stock";
pub const OUTCOMES_KEY: &str = "outcomes";

/// What users are told, as notes whose value is the order's id.
pub const ACCEPTED_NOTE: &str = "accepted order";
pub const REFUSED_NOTE: &str = "refused order";

/// A state that a sale must be able to reach, so that refusing every order does not pass.
pub const SOME_ORDER_IS_PAID: &str = "some order is paid";

impl Sale {
    /// A model with the accounts and stock in the database.
    pub(super) fn in_database(&self) -> Model {
        Model::new(self.design.name())
            .rows(&ACCOUNTS, (0..).zip(self.balances.iter().map(|&balance| [balance, 0])))
            .rows(&STOCK, self.sellers().map(|seller| (seller, [self.stock])))
            .referee(Record::new(self, false))
    }

    /// A model with the accounts and stock in Redis.
    pub(super) fn in_redis(&self) -> Model {
        let mut model = Model::new(self.design.name()).referee(Record::new(self, true));
        for (account, balance) in self.balances.iter().enumerate() {
            model = model.redis(&[&"HSET", &BALANCES_KEY, &account, balance]);
        }
        self.sellers().fold(model, |model, seller| model.redis(&[&"HSET", &STOCK_KEY, &seller, &self.stock]))
    }
}

/// Set-up that the designs share.
pub trait SaleModel {
    /// Adds the producer, which tells a user that an order is accepted once `submit` has queued it.
    fn producer(
        self,
        sale: &Sale,
        submit: impl AsyncFn(&Io, Order) -> Result + Clone + Send + Sync + 'static,
    ) -> Self;

    /// Loads scripts, as a server that has been in use has them.
    fn scripts(self, scripts: &[&Script]) -> Self;
}

impl SaleModel for Model {
    fn producer(
        self,
        sale: &Sale,
        submit: impl AsyncFn(&Io, Order) -> Result + Clone + Send + Sync + 'static,
    ) -> Self {
        let orders: Arc<[(Order, u32)]> = sale.orders.as_slice().into();
        self.producers("producer", 1, orders.len(), async move |io: &Io, index: usize| {
            let (order, gap) = orders[index];
            if gap > 0 {
                io.sleep(gap.into()).await;
            }
            submit(io, order).await?;
            io.note(ACCEPTED_NOTE, order.id).await;
            Ok(())
        })
    }

    fn scripts(self, scripts: &[&Script]) -> Self {
        scripts.iter().fold(self, |model, script| model.redis(&[&"SCRIPT", &"LOAD", &script.source()]))
    }
}
