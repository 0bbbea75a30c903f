//! What the searches share: seeds and shards, random numbers, scheduling policies, shrinking, and the
//! explicit-state search.

mod cancellation;
#[doc(hidden)]
pub mod exhaustive;
mod policy;
mod rng;
mod seeds;
mod shrink;
mod statistics;
mod work_counter;

pub use cancellation::CancellationToken;
#[doc(hidden)]
pub use policy::{Pct, SchedulingPolicy, Uniform};
#[doc(hidden)]
pub use rng::Rng;
pub use seeds::{Search, Shard};
#[doc(hidden)]
pub use shrink::{list_removals, shrink};
pub use statistics::RunStatistics;
pub(crate) use statistics::describe_unreached_state;
