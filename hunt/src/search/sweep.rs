//! Every single fault at every request of a fault-free run, the likeliest to expose a bug first.

use std::collections::{HashMap, HashSet};

use redouble_sim::fault::FaultKind::{self, Crash, Delay, Failover, LostReply, Partition, Pause, Term};
use redouble_sim::report::StepKind;

use super::case::{ExecutedRequest, Fault};
use super::run::LEASE_OVERRUN_MS;
use crate::plan::Plan;
use crate::scheduler::FaultVariant::{self, AfterReply, Demote, Plain, WholePipeline};
use crate::scheduler::Role;

/// Where a fault can be injected relative to a request.
#[derive(Clone, Copy)]
pub struct Placement {
    pub kind: FaultKind,
    pub is_after_effect: bool,
    pub variant: FaultVariant,
    /// Lower is tried sooner.
    rank: u32,
}

const fn before(kind: FaultKind, variant: FaultVariant, rank: u32) -> Placement {
    Placement { kind, is_after_effect: false, variant, rank }
}

const fn after(kind: FaultKind, variant: FaultVariant, rank: u32) -> Placement {
    Placement { kind, is_after_effect: true, variant, rank }
}

/// The placements that both the sweep and the exhaustive search use.
pub const PLACEMENTS: [Placement; 16] = [
    after(Crash, Plain, 0),
    before(Pause, Plain, 0),
    after(Failover, Plain, 0),
    after(LostReply, Plain, 1),
    after(LostReply, WholePipeline, 1),
    after(Pause, AfterReply, 1),
    after(Term, Plain, 1),
    before(Partition, Plain, 1),
    after(Delay, Plain, 2),
    after(Failover, Demote, 2),
    after(Crash, AfterReply, 3),
    after(Pause, Plain, 3),
    before(Delay, Plain, 3),
    before(Crash, Plain, 4),
    before(Term, Plain, 4),
    after(Partition, Plain, 4),
];

/// The rank from which positions are in idle polling, and are tried only beside longer runs.
const IDLE_RANK: u32 = 100;
/// A request that recurs in this many different seconds, with no fault, is a poll or a heartbeat.
const MIN_PERIODIC_SECONDS: usize = 12;
/// A late message arrives this long after its client's timeout.
const TIMEOUT_OVERRUN_MS: u64 = 100;

/// One fault, with the position that it covers. A position may be tried with several durations.
#[derive(Clone)]
pub struct SingleFault {
    pub fault: Fault,
    pub position: usize,
}

pub struct Sweep {
    pub faults: Vec<SingleFault>,
    /// How many of `faults` come before those in idle polling.
    pub likely_count: usize,
    pub position_count: usize,
    /// For each request of the baseline, lower where bugs are more often found.
    pub request_ranks: Vec<u32>,
}

impl Plan {
    pub(crate) fn get_role(&self, executed: &ExecutedRequest) -> Role {
        executed
            .actor
            .0
            .checked_sub(self.workers.len())
            .map_or(Role::Worker(executed.actor.0), Role::HttpClient)
    }
}

impl Placement {
    pub fn is_applicable(self, plan: &Plan, executed: &ExecutedRequest) -> bool {
        let is_possible = match (self.kind, self.variant) {
            (Failover, _) => executed.has_written(),
            (_, WholePipeline) => executed.has_pipelined_successor,
            (_, AfterReply) => executed.is_followed_by_wait,
            _ => {
                !self.is_after_effect
                    || executed.response.is_some() && executed.request.kind != StepKind::Note
            }
        };
        is_possible && plan.allows_fault(self.kind, plan.get_role(executed), executed.request.kind)
    }

    pub fn create_fault(self, executed: &ExecutedRequest, duration_ms: u64) -> Fault {
        let Self { kind, is_after_effect, variant, .. } = self;
        Fault {
            kind,
            request_pattern: executed.request.pattern.to_string(),
            skip: executed.occurrence,
            is_after_effect,
            duration_ms,
            variant,
        }
    }

    pub fn get_lease_ms(self, executed: &ExecutedRequest) -> Option<u64> {
        if self.is_after_effect { executed.lease_after_ms } else { executed.lease_before_ms }
    }

    /// The durations to try, each with what it adds to the rank.
    fn list_durations(self, executed: &ExecutedRequest, max_pause_ms: u64) -> Vec<(u32, u64)> {
        let lease_ms = self.get_lease_ms(executed).filter(|&lease_ms| lease_ms < max_pause_ms);
        let timeout_ms = executed.timeout_ms.filter(|&timeout_ms| timeout_ms < max_pause_ms);
        let mut durations = match (self.kind, lease_ms, timeout_ms) {
            (Delay, _, Some(timeout_ms)) => vec![(0, timeout_ms + TIMEOUT_OVERRUN_MS), (5, max_pause_ms)],
            (Delay, _, None) => vec![(2, max_pause_ms)],
            (Pause | Partition, Some(lease_ms), _) => {
                vec![
                    (0, lease_ms + LEASE_OVERRUN_MS),
                    (3, max_pause_ms),
                    (3, lease_ms + 1),
                    (5, lease_ms + 1000),
                ]
            }
            (Pause | Partition, None, _) => vec![(0, max_pause_ms)],
            // Every write of that instant, and of the next second, is lost with it.
            (Failover, ..) => vec![(0, 0), (4, 1000)],
            (Crash | LostReply | Term, ..) => vec![(0, 0)],
        };
        durations.iter_mut().for_each(|(_, duration_ms)| *duration_ms = max_pause_ms.min(*duration_ms));
        durations
    }
}

fn rank_requests(requests: &[ExecutedRequest]) -> Vec<u32> {
    let work_start =
        requests.iter().position(|executed| executed.has_changed_data() && executed.is_work).unwrap_or(0);
    let mut is_near_write = vec![false; requests.len()];
    let mut previous_by_actor = HashMap::new();
    // Requests are alike if they have one pattern, and agree in writing and in coming after start-up.
    let get_class = |index: usize| {
        (&*requests[index].request.pattern, requests[index].has_changed_data(), index < work_start)
    };
    let mut classes: HashMap<_, (usize, usize, HashSet<u64>)> = HashMap::new();
    for (index, executed) in requests.iter().enumerate() {
        if let Some(previous) = previous_by_actor.insert(executed.actor, index) {
            let previous_request: &ExecutedRequest = &requests[previous];
            is_near_write[index] |= previous_request.has_changed_data();
            is_near_write[previous] |= executed.has_changed_data();
        }
        let (_, last, seconds) = classes.entry(get_class(index)).or_insert((index, index, HashSet::new()));
        *last = index;
        seconds.insert(executed.elapsed_ms / 1000);
    }
    let end_ms = requests.last().map_or(0, |last| last.elapsed_ms);
    let rank_request = |(index, executed): (usize, &ExecutedRequest)| {
        let (first, last, seconds) = &classes[&get_class(index)];
        let is_periodic = seconds.len() >= MIN_PERIODIC_SECONDS && requests[*last].elapsed_ms >= end_ms / 2;
        let is_heartbeat = is_periodic && (!executed.is_work || !executed.has_changed_data());
        let kind_rank = match () {
            () if index < work_start || is_heartbeat => 6,
            () if executed.has_changed_data() => u32::from(executed.request.is_compound),
            () if is_near_write[index] || executed.lease_before_ms.is_some() => 3,
            () => 7,
        };
        kind_rank
            + match () {
                () if index == *first => 0,
                () if is_heartbeat && (executed.has_changed_data() || !is_near_write[index]) => IDLE_RANK,
                () if index == *last => 2,
                () => 4,
            }
    };
    requests.iter().enumerate().map(rank_request).collect()
}

impl Sweep {
    pub fn new(plan: &Plan, requests: &[ExecutedRequest], max_pause_ms: u64, max_fault_count: usize) -> Self {
        let request_ranks = rank_requests(requests);
        let mut ranked: Vec<(u32, usize, Placement, u64, usize)> = Vec::new();
        let mut position_count = 0;
        for (index, executed) in requests.iter().enumerate() {
            let is_in_transaction =
                executed.response.as_ref().is_some_and(|response| response.is_in_transaction);
            for placement in
                PLACEMENTS.into_iter().filter(|placement| placement.is_applicable(plan, executed))
            {
                // Inside a transaction, losing the connection at one statement is much like losing it at any other.
                let transaction_rank = if is_in_transaction && placement.kind != Pause { 4 } else { 0 };
                let mut durations = placement.list_durations(executed, max_pause_ms);
                let mut seen = HashSet::new();
                durations.retain(|&(_, duration_ms)| seen.insert(duration_ms));
                let rank = request_ranks[index] + placement.rank + transaction_rank;
                ranked.extend(durations.into_iter().map(|(extra, duration_ms)| {
                    (rank + extra, index, placement, duration_ms, position_count)
                }));
                position_count += 1;
            }
        }
        ranked.sort_by_key(|&(rank, ..)| rank);
        let likely_count = ranked.partition_point(|&(rank, ..)| rank < IDLE_RANK);
        let create = |(_, index, placement, duration_ms, position): (u32, usize, Placement, u64, usize)| {
            SingleFault { fault: placement.create_fault(&requests[index], duration_ms), position }
        };
        Self {
            faults: ranked.into_iter().take(max_fault_count).map(create).collect(),
            likely_count,
            position_count,
            request_ranks,
        }
    }

    pub fn is_idle(&self, request_index: usize) -> bool {
        self.request_ranks[request_index] >= IDLE_RANK
    }
}
