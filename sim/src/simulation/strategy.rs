//! [`proptest`] strategies, so that a test's own inputs and the schedule shrink together.
//!
//! ```
//! use proptest::prelude::*;
//! use redouble_sim::{Client, Faults, Io, Model, strategy};
//!
//! proptest!(|(clients in 1..4usize, schedule in strategy::schedule(Faults::ALL))| {
//!     Model::new("flag")
//!         .tasks("client", clients, async |io: &Io| io.redis(&[&"SADD", &"flags", &"up"]).await.map(drop))
//!         .invariant("one flag at most", |facts| facts.redis(&[&"SCARD", &"flags"]).as_int().is_some_and(|count| count <= 1))
//!         .run(&schedule)?;
//! });
//! ```

use proptest::prelude::{BoxedStrategy, Just, Strategy, any};
use proptest::{collection, prop_oneof, sample};

use super::{PlannedFault, Schedule};
use crate::fault::{FaultKind, Faults};

/// Schedules with up to four faults of the `allowed` kinds. They shrink towards fewer and earlier faults.
pub fn schedule(allowed: impl Into<Faults>) -> BoxedStrategy<Schedule> {
    let kinds: Vec<FaultKind> = allowed.into().into();
    // A seed that is nearer to 0 is no simpler, so seeds stay as they are.
    let seed = || any::<u64>().no_shrink();
    let faults = if kinds.is_empty() {
        Just(Vec::new()).boxed()
    } else {
        let fault = (sample::select(kinds), prop_oneof![0..12u64, 0..100u64], seed());
        collection::vec(fault.prop_map(|(kind, after, seed)| PlannedFault { kind, after, seed }), 0..=4)
            .boxed()
    };
    (seed(), faults).prop_map(|(seed, faults)| Schedule { seed, stagger_ms: 0, faults }).boxed()
}
