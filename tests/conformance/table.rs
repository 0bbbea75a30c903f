//! What one fault lets a probe observe.
//!
//! The probe is one worker. It collects words, and at its end sets the key `observed` to them, separated by spaces:
//!
//! 1. `INCR starts`. If this is not its first start, it observes `restarted` and continues at step 4.
//! 2. `SET lease 1 PX 500`.
//! 3. It runs [`TARGET_SCRIPT`] with a timeout of 1 s, and observes `reply`, `error` or `timeout`.
//! 4. `MGET effect lease lease-at-effect`, again every 100 ms while that fails, in which case it observes
//!    `unreachable`. It observes `effect=N`, `lease=N` and `lease-at-effect=N`, where a missing key is 0.
//! 5. It sleeps for 3 s, and observes `later-effect=N` from `GET effect`, and `signalled` if it got SIGTERM.

use redouble_sim::fault::FaultKind::{self, Crash, Delay, Failover, LostReply, Partition, Pause, Term};
use redouble_sim::fault::FaultPhase::{self, AfterEffect, BeforeRequest};

/// The request at which the faults of the table are injected.
pub const TARGET_SCRIPT: &str =
    "redis.call('SET', 'lease-at-effect', redis.call('EXISTS', 'lease')) return redis.call('INCR', 'effect')";

pub struct Row {
    pub kind: FaultKind,
    pub phase: FaultPhase,
    /// A search with one fault of `kind` must find a run that observes all of these words.
    pub observed: &'static str,
    /// The other kinds that may cause the same. No run with one fault of any remaining kind may observe them all.
    pub also_caused_by: &'static [FaultKind],
}

const fn row(
    kind: FaultKind,
    phase: FaultPhase,
    observed: &'static str,
    also_caused_by: &'static [FaultKind],
) -> Row {
    Row { kind, phase, observed, also_caused_by }
}

pub const ROWS: [Row; 12] = [
    row(Crash, BeforeRequest, "restarted later-effect=0", &[LostReply, Partition, Delay]),
    row(Crash, AfterEffect, "restarted effect=1", &[]),
    row(Pause, BeforeRequest, "reply effect=1 lease-at-effect=0", &[Delay, Failover]),
    row(Pause, AfterEffect, "reply lease-at-effect=1 lease=0", &[Delay, Partition]),
    row(LostReply, AfterEffect, "error effect=1", &[Partition, Delay]),
    row(Partition, BeforeRequest, "error unreachable later-effect=0", &[]),
    row(Partition, AfterEffect, "error unreachable effect=1", &[]),
    row(Failover, BeforeRequest, "reply effect=0", &[]),
    row(Term, BeforeRequest, "reply signalled effect=1", &[]),
    row(Delay, BeforeRequest, "timeout effect=1 lease-at-effect=0", &[Pause]),
    row(Delay, BeforeRequest, "error effect=0 later-effect=1", &[]),
    row(Delay, AfterEffect, "timeout effect=1 lease-at-effect=1", &[Pause]),
];

#[test]
fn every_phase_of_every_kind_has_a_row() {
    for kind in FaultKind::ALL {
        for &phase in kind.phases() {
            assert!(ROWS.iter().any(|row| (row.kind, row.phase) == (kind, phase)), "{kind} {phase:?}");
        }
    }
}
