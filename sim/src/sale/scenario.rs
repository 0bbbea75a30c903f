//! The sales on which designs are tried.

use std::str::FromStr;

use super::{Design, Order, Sale};
use crate::search::Rng;

/// More than any balance or price, and small enough that no sum of them overflows.
pub(super) const MAX_MONEY: i64 = 1 << 40;

const PRICE: i64 = 60_000;
/// The default of Laravel's `Redis::funnel`.
const FUNNEL_WAIT_MS: u64 = 3000;

/// A kind of sale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scenario {
    /// Two workers, one user with 100,000, two orders of 60,000. Further users could each pay twice.
    TwoOrders,
    /// 50 workers, 1,000 orders queued at once, 200 users, 100 units.
    FlashSale,
    /// 20 workers and no shop: a few users buy from each other, in both directions.
    Transfers,
    /// Each seed draws its own small sale from the shop, scarce or plentiful.
    Mixed,
}

/// Sizes that take the place of a scenario's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    /// How many workers there are.
    pub workers: Option<usize>,
    /// How many orders there are.
    pub orders: Option<usize>,
    /// How many users there are.
    pub users: Option<usize>,
    /// How many units each seller has.
    pub stock: Option<u64>,
}

impl Size {
    /// Says what is wrong, if no sale can have this size.
    pub fn validate(&self) -> Result<(), String> {
        let check = |name, size: Option<u64>, low: u64, high: u64| match size {
            Some(size) if !(low..=high).contains(&size) => {
                Err(format!("{name} must be from {low} to {high}, not {size}"))
            }
            _ => Ok(()),
        };
        check("workers", self.workers.map(|size| size as u64), 1, 10_000)?;
        check("orders", self.orders.map(|size| size as u64), 1, 1_000_000)?;
        check("users", self.users.map(|size| size as u64), 1, 1_000_000)?;
        check("stock", self.stock, 0, 1_000_000_000)
    }
}

impl Scenario {
    const ALL: [Self; 4] = [Self::TwoOrders, Self::FlashSale, Self::Transfers, Self::Mixed];

    /// The name used on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::TwoOrders => "two-orders",
            Self::FlashSale => "flash-sale",
            Self::Transfers => "transfers",
            Self::Mixed => "mixed",
        }
    }

    /// Says what is wrong, if this scenario cannot have this size.
    pub fn validate(self, size: &Size) -> Result<(), String> {
        if self == Self::Transfers && size.users == Some(1) {
            return Err("transfers need at least 2 users".into());
        }
        size.validate()
    }

    /// The sale for one seed. The size must have passed [`Self::validate`].
    pub fn sale(self, design: Design, size: &Size, seed: u64) -> Sale {
        let rng = &mut Rng::new(seed ^ 0x5a1e);
        let (workers, orders) = match self {
            Self::TwoOrders => (2, 2),
            Self::FlashSale => (50, 1000),
            Self::Transfers => (20, 100),
            Self::Mixed => (rng.between(2, 4) as usize, rng.between(2, 7) as usize),
        };
        let (workers, count) = (size.workers.unwrap_or(workers), size.orders.unwrap_or(orders));
        let users = size.users.unwrap_or(match self {
            Self::TwoOrders => 1 + usize::from(count > 2),
            Self::FlashSale => 200,
            Self::Transfers => 4,
            Self::Mixed => count / 8 + rng.between(1, 3) as usize,
        });
        let plenty = 2 * count as i64;
        let mut sale = Sale {
            design,
            workers,
            balances: vec![plenty * PRICE; users + 1],
            stock: plenty,
            orders: (1..=count as i64)
                .map(|id| (Order { id, buyer: 1, seller: 0, price: PRICE }, 0))
                .collect(),
            at_once: count > 32,
            funnel_wait_ms: Some(FUNNEL_WAIT_MS),
        };
        match self {
            Self::TwoOrders => two_orders(&mut sale, users),
            Self::FlashSale => flash_sale(&mut sale, users, rng),
            Self::Transfers => transfers(&mut sale, users as u64, rng),
            Self::Mixed => mixed(&mut sale, users as u64, rng),
        }
        sale.balances[0] = 0;
        sale.stock = size.stock.map_or(sale.stock, |stock| stock as i64);
        sale
    }
}

fn two_orders(sale: &mut Sale, users: usize) {
    sale.balances[1] = 100_000;
    let first_user = sale.orders.len().saturating_sub(users - 1).clamp(1, 2);
    for ((order, _), buyer) in sale.orders.iter_mut().skip(first_user).zip((2..=users as i64).cycle()) {
        order.buyer = buyer;
    }
}

fn flash_sale(sale: &mut Sale, users: usize, rng: &mut Rng) {
    // Users have equally many orders, shuffled, and can pay for four in five of them.
    let mut buyers: Vec<i64> = (1..=users as i64).cycle().take(sale.orders.len()).collect();
    for (at, (order, _)) in sale.orders.iter_mut().enumerate().rev() {
        order.buyer = buyers.swap_remove(rng.below(at as u64 + 1) as usize);
    }
    sale.balances.fill(PRICE * (sale.orders.len().div_ceil(users) * 4 / 5).max(1) as i64);
    (sale.stock, sale.at_once) = (100, true);
}

fn transfers(sale: &mut Sale, users: u64, rng: &mut Rng) {
    sale.balances.fill(100_000);
    for (order, _) in &mut sale.orders {
        let buyer = rng.below(users);
        let seller = (buyer + rng.between(1, users - 1)) % users;
        (order.buyer, order.seller, order.price) =
            (buyer as i64 + 1, seller as i64 + 1, 5000 * rng.between(1, 8) as i64);
    }
}

fn mixed(sale: &mut Sale, users: u64, rng: &mut Rng) {
    let count = sale.orders.len() as u64;
    // Duplicate charges hide when stock or money is scarce, and overselling hides when it is plentiful.
    if rng.one_in(2) {
        sale.stock = rng.between(1, count.div_ceil(2)) as i64;
    }
    if rng.one_in(3) {
        let most = count.div_ceil(users) * 6;
        sale.balances.iter_mut().for_each(|balance| *balance = 10_000 * rng.between(6, most.max(10)) as i64);
    }
    let longest_gap = if sale.at_once { 0 } else { *rng.pick(&[0, 0, 300, 8000]).unwrap_or(&0) };
    for (order, gap) in &mut sale.orders {
        (order.buyer, order.price) = (rng.between(1, users) as i64, 10_000 * rng.between(3, 6) as i64);
        *gap = rng.between(0, longest_gap) as u32;
    }
}

impl FromStr for Scenario {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|scenario| scenario.name() == name).ok_or_else(|| {
            format!("unknown scenario {name:?}; the scenarios are {}", Self::ALL.map(Self::name).join(", "))
        })
    }
}
