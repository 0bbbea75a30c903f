//! The flash sale: designs for processing orders, and the world in which they are judged.
//!
//! Everything here is written on the crate's public API, as a user's own model would be.

mod designs;
pub mod lock;
mod metrics;
mod pay;
pub mod queue;
mod record;
mod scenario;
mod schema;

use serde::{Deserialize, Serialize};

pub use crate::report::Metrics;
use crate::search::list_removals;
use crate::{Abstraction, Case, Error, Model, Result};
pub use designs::{DESIGNS, Design, WEAKENED};
pub use scenario::{Scenario, Size};

/// One user buying one unit. Account 0 is the shop, and each seller has one product.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Order {
    /// From 1, in the order of arrival.
    id: i64,
    buyer: i64,
    seller: i64,
    price: i64,
}

impl Order {
    fn encode(&self) -> String {
        let mut text = String::with_capacity(24);
        for (number, end) in [(self.id, ":"), (self.buyer, ":"), (self.seller, ":"), (self.price, "")] {
            text.extend([itoa::Buffer::new().format(number), end]);
        }
        text
    }

    fn decode(text: &str) -> Result<Self> {
        let mut numbers = text.split([':']).map(str::parse);
        let mut next =
            || numbers.next().and_then(Result::ok).ok_or_else(|| Error::Unexpected(text.to_owned()));
        Ok(Self { id: next()?, buyer: next()?, seller: next()?, price: next()? })
    }
}

/// A design, and the accounts, stock and orders that it is to handle. [`Scenario::sale`] makes one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sale {
    design: Design,
    workers: usize,
    /// Each account's opening balance.
    balances: Vec<i64>,
    /// How many units each seller has.
    stock: i64,
    /// Each order, with the milliseconds between the one before and its arrival.
    orders: Vec<(Order, u32)>,
    /// Whether the workers start only when every order is queued.
    at_once: bool,
    /// How long `funnel` waits for its slot. In a trace of release 0.1.0 it does not wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    funnel_wait_ms: Option<u64>,
}

impl Sale {
    /// The sale that a trace recorded, or what is wrong with it.
    pub fn from_json(json: serde_json::Value) -> Result<Self, String> {
        let sale: Self = serde_json::from_value(json).map_err(|error| error.to_string())?;
        let (orders, users) = (Some(sale.orders.len()), Some(sale.balances.len().saturating_sub(1)));
        Size { workers: Some(sale.workers), orders, users, stock: Some(sale.stock as u64) }.validate()?;
        let (accounts, money) = (0..sale.balances.len() as i64, 0..=scenario::MAX_MONEY);
        let sound = |((order, _), id): (&(Order, u32), i64)| {
            order.id == id
                && money.contains(&order.price)
                && [order.buyer, order.seller].iter().all(|id| accounts.contains(id))
        };
        let sound =
            sale.orders.iter().zip(1..).all(sound) && sale.balances.iter().all(|sum| money.contains(sum));
        if sound { Ok(sale) } else { Err("its orders do not fit its accounts".into()) }
    }

    /// The sale's size, in words.
    pub fn summary(&self) -> String {
        let count = |number: usize, noun| format!("{number} {noun}{}", if number == 1 { "" } else { "s" });
        let counts =
            [(self.workers, "worker"), (self.orders.len(), "order"), (self.balances.len() - 1, "user")];
        format!("{}, stock {}", counts.map(|(number, noun)| count(number, noun)).join(", "), self.stock)
    }

    fn sellers(&self) -> std::ops::Range<i64> {
        0..self.orders.iter().map(|(order, _)| order.seller + 1).max().unwrap_or(1)
    }

    /// This sale with only some of its orders, and only the users that they name.
    fn with_orders(&self, mut orders: Vec<(Order, u32)>) -> Self {
        let mut kept: Vec<i64> =
            orders.iter().flat_map(|(order, _)| [order.buyer, order.seller]).chain([0]).collect();
        kept.sort_unstable();
        kept.dedup();
        let renumber = |account| kept.partition_point(|&other| other < account) as i64;
        for ((order, _), id) in orders.iter_mut().zip(1..) {
            *order = Order { id, buyer: renumber(order.buyer), seller: renumber(order.seller), ..*order };
        }
        let balances = kept.iter().map(|&account| self.balances[account as usize]).collect();
        Self { orders, balances, ..*self }
    }
}

impl Case for Sale {
    fn model(&self) -> Model {
        let model = self.design.build(self).assume(Abstraction::Untimed);
        let is_affordable = |(order, _): &(Order, u32)| self.balances[order.buyer as usize] >= order.price;
        let can_sell = self.stock > 0 && self.orders.iter().any(is_affordable);
        let model = if can_sell { model.require_reached(schema::SOME_ORDER_IS_PAID) } else { model };
        if self.at_once { model.inputs_first() } else { model }
    }

    fn smaller(&self) -> Vec<Self> {
        let mut sales = Vec::new();
        // Most failures need two orders of one buyer, or the last unit, so a large sale tries those first.
        if self.orders.len() > 4 {
            let same_buyer = self.orders.iter().filter(|(order, _)| order.buyer == self.orders[0].0.buyer);
            for few in
                [same_buyer.take(2).copied().collect(), self.orders[..2].to_vec(), self.orders[..4].to_vec()]
            {
                let sale = Self { workers: self.workers.min(2), ..self.with_orders(few) };
                sales.extend([sale.clone(), Self { stock: self.stock.min(1), ..sale }]);
            }
        }
        let workers = [1, 2, self.workers / 2, self.workers - 1]
            .into_iter()
            .filter(|fewer| (1..self.workers).contains(fewer));
        sales.extend(workers.map(|workers| Self { workers, ..self.clone() }));
        let most = if self.orders.len() > 1000 { 6 } else { usize::MAX };
        for orders in list_removals(&self.orders).into_iter().filter(|orders| !orders.is_empty()).take(most) {
            // Stock that was scarce must shrink with the orders to stay so.
            let stock = self.stock.min(orders.len() as i64 - 1).max(self.stock.min(1));
            let sale = self.with_orders(orders);
            let scarce = self.stock < self.orders.len() as i64 && stock < self.stock;
            sales.extend(scarce.then(|| Self { stock, ..sale.clone() }).into_iter().chain([sale]));
        }
        if self.orders.iter().any(|&(_, gap)| gap > 0) {
            sales.push(self.with_orders(self.orders.iter().map(|&(order, _)| (order, 0)).collect()));
        }
        sales
    }

    fn to_json(&self) -> serde_json::Value {
        serde_json::to_value(self).expect("a sale has a JSON form")
    }
}
