//! The designs. Each file is a family of workers that share a queue.

mod ledger;
mod list;
mod lua_ledger;
mod reserved;
mod stream;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Order, Sale};
use crate::{Io, Model, Result};
use ledger::Flaw;

/// A way to process orders.
#[derive(Clone, Copy)]
pub struct Design {
    name: &'static str,
    build: fn(&Sale) -> Model,
}

const fn design(name: &'static str, build: fn(&Sale) -> Model) -> Design {
    Design { name, build }
}

/// The designs as they are taught, then the usual repairs, and last the one that survives.
pub const DESIGNS: [Design; 14] = [
    design("no-lock", list::no_lock),
    design("user-lock", list::user_lock),
    design("order-lock", list::order_lock),
    design("unordered-rows", reserved::unordered_rows),
    design("ordered-rows", reserved::ordered_rows),
    design("atomic-update", reserved::atomic_update),
    design("optimistic", reserved::optimistic),
    design("cache-lock", reserved::cache_lock),
    design("funnel", reserved::funnel),
    design("stream-group", stream::stream_group),
    design("stream-reclaim", stream::stream_reclaim),
    design("fenced-lock", list::fenced_lock),
    design("lua-ledger", lua_ledger::lua_ledger),
    design("ledger", |sale| ledger::ledger(sale, None)),
];

/// `ledger`, each time with one of its parts taken away.
pub const WEAKENED: [Design; 4] = [
    design("ledger-no-sweeper", |sale| ledger::ledger(sale, Some(Flaw::NoSweeper))),
    design("ledger-unlocked-order", |sale| ledger::ledger(sale, Some(Flaw::UnlockedOrder))),
    design("ledger-stale-balance", |sale| ledger::ledger(sale, Some(Flaw::StaleBalance))),
    design("ledger-redis-outcomes", |sale| ledger::ledger(sale, Some(Flaw::RedisOutcomes))),
];

impl Design {
    /// The name used on the command line.
    pub fn name(self) -> &'static str {
        self.name
    }

    pub(super) fn build(self, sale: &Sale) -> Model {
        (self.build)(sale)
    }
}

/// Decodes a job, and makes the rest of the iteration work on that order.
async fn begin(io: &Io, job: &str) -> Result<Order> {
    let order = Order::decode(job)?;
    io.job(order.id as u64).await;
    Ok(order)
}

impl FromStr for Design {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let all = || DESIGNS.into_iter().chain(WEAKENED);
        all().find(|design| design.name == name).ok_or_else(|| {
            format!(
                "unknown design {name:?}; the designs are {}",
                all().map(Design::name).collect::<Vec<_>>().join(", ")
            )
        })
    }
}

impl PartialEq for Design {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for Design {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl Serialize for Design {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

impl<'de> Deserialize<'de> for Design {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
