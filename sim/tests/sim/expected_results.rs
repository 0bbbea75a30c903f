//! What must be found in each design, and what must hold.

use redouble_sim::Faults;
use redouble_sim::sale::{Design, Sale, Scenario, Size};

/// A design, its faults and a kind of finding.
pub const MUST_BE_FOUND: [(&str, &str, &str); 20] = [
    ("no-lock", "none", "double-spend"),
    ("user-lock", "pause", "double-spend"),
    ("user-lock", "crash", "lost-order"),
    ("order-lock", "none", "double-spend"),
    ("order-lock", "crash", "lost-order"),
    ("unordered-rows", "crash", "duplicate-charge"),
    ("ordered-rows", "crash", "duplicate-charge"),
    ("atomic-update", "crash", "money-lost"),
    ("atomic-update", "crash", "duplicate-charge"),
    ("optimistic", "crash", "duplicate-charge"),
    ("cache-lock", "pause", "oversell"),
    ("funnel", "pause", "oversell"),
    ("stream-group", "crash", "lost-order"),
    ("stream-reclaim", "crash", "duplicate-charge"),
    ("fenced-lock", "crash", "lost-order"),
    ("lua-ledger", "failover", "lost-order"),
    ("ledger-no-sweeper", "all", "lost-order"),
    ("ledger-unlocked-order", "all", "duplicate-charge"),
    ("ledger-stale-balance", "all", "double-spend"),
    ("ledger-redis-outcomes", "all", "duplicate-charge"),
];

/// A design, its faults and the kind of finding that must not occur, or `any`.
pub const MUST_HOLD: [(&str, &str, &str); 12] = [
    ("user-lock", "none", "any"),
    ("ordered-rows", "none", "any"),
    ("atomic-update", "none", "any"),
    ("optimistic", "none", "double-spend"),
    ("cache-lock", "none", "oversell"),
    ("funnel", "none", "oversell"),
    ("stream-group", "none", "any"),
    ("stream-group", "term", "any"),
    ("stream-reclaim", "none", "any"),
    ("fenced-lock", "pause", "double-spend"),
    ("lua-ledger", "crash,pause,lost-reply", "any"),
    ("ledger", "all", "any"),
];

pub fn design(name: &str) -> Design {
    name.parse().unwrap()
}

pub fn faults(text: &str) -> Faults {
    text.parse().unwrap()
}

/// `two-orders` with this many workers, orders and users.
pub fn small(name: &str, [workers, orders, users]: [usize; 3], stock: Option<u64>) -> Sale {
    let size = Size { workers: Some(workers), orders: Some(orders), users: Some(users), stock };
    Scenario::TwoOrders.sale(design(name), &size, 0)
}
