//! The fields of a report that only one kind of search has.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Serialize, Serializer};

use crate::fault::Faults;

/// The bounds and coverage of an exhaustive search.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ProofSummary {
    /// The size of the model and its fault budget.
    pub bounds: Bounds,
    /// What the verdict relies on, one sentence each.
    pub assumptions: Vec<String>,
    /// The probability that two distinct states had the same fingerprint.
    pub collision_chance: f64,
    /// The number of transitions.
    pub steps: u64,
    /// The number of complete schedules, if they were counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedules: Option<ScheduleCount>,
    /// The number of distinct final outcomes.
    pub outcomes: usize,
    /// Every state that needs at most this many faults was visited. `None` if even those with no fault were not.
    pub faults_covered: Option<u32>,
    /// The peak memory of the search.
    pub memory_mb: usize,
    /// The size of the flash sale, if that was the model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sale: Option<String>,
}

/// The number of complete schedules. In JSON it is a floating-point number, or `"unbounded"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScheduleCount {
    /// This many. The count saturates at `u128::MAX`.
    Finite(u128),
    /// The states have a cycle.
    Unbounded,
}

impl Serialize for ScheduleCount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Finite(count) => serializer.serialize_f64(count as f64),
            Self::Unbounded => serializer.collect_str(self),
        }
    }
}

impl fmt::Display for ScheduleCount {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Finite(u128::MAX) => f.write_str("more than 10^38"),
            Self::Finite(count) => write!(f, "{count}"),
            Self::Unbounded => f.write_str("unbounded"),
        }
    }
}

/// The size of a model and its fault budget.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Bounds {
    /// The number of processes of each role.
    pub processes: BTreeMap<String, usize>,
    /// The number of inputs that the producers handle.
    pub inputs: usize,
    /// The enabled kinds of fault.
    pub faults: Faults,
    /// The maximum number of faults in one run.
    pub max_faults: u32,
}

impl fmt::Display for ProofSummary {
    /// The bounds, the coverage and the assumptions, one on each line.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Bounds { processes, inputs, faults, max_faults } = &self.bounds;
        let mut sizes: Vec<String> =
            processes.iter().map(|(role, count)| format!("{count} x {role}")).collect();
        sizes.extend((*inputs > 0).then(|| format!("{inputs} inputs")));
        write!(f, "Bounds: {}; ", self.sale.clone().unwrap_or_else(|| sizes.join(", ")))?;
        if faults.is_empty() || *max_faults == 0 {
            writeln!(f, "no fault.")?;
        } else {
            let kinds: Vec<&str> = faults.iter().map(|kind| kind.name()).collect();
            writeln!(f, "up to {max_faults} faults of: {}.", kinds.join(", "))?;
        }
        match self.faults_covered {
            None => writeln!(f, "Covered: not even every schedule with no fault.")?,
            Some(0) => writeln!(f, "Covered: every schedule with no fault.")?,
            Some(count) => writeln!(f, "Covered: every schedule with up to {count} faults.")?,
        }
        write!(f, "Steps: {}. ", self.steps)?;
        self.schedules.iter().try_for_each(|count| write!(f, "Schedules: {count}. "))?;
        writeln!(f, "Chance that two states shared a fingerprint: {:.0e}.", self.collision_chance)?;
        write!(f, "Assumptions:")?;
        self.assumptions.iter().try_for_each(|assumption| write!(f, "\n- {assumption}"))
    }
}

/// The coverage of a hunt.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct HuntSummary {
    /// The number of single-fault positions in a fault-free run.
    pub single_faults: usize,
    /// How many of them were run.
    pub single_faults_tried: usize,
    /// The number of runs in which some worker sent or received something that it did in no other.
    pub distinct_schedules: usize,
    /// What the hunt could not control.
    pub caveats: Vec<String>,
}

/// Averages over the runs of a search of the flash sale.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Metrics {
    /// Orders settled per simulated second, up to each run's last outcome.
    pub orders_per_second: f64,
    /// The time from accepting an order to its outcome.
    pub mean_latency_ms: f64,
    /// The same for each run's slowest order.
    pub worst_latency_ms: f64,
    /// The most accepted orders without an outcome at one time.
    pub peak_queue: f64,
    /// Retries and requeues, per settled order.
    pub retries_per_order: f64,
    /// Deadlocks per settled order.
    pub deadlocks_per_order: f64,
    /// Dead letters per settled order.
    pub dead_letters_per_order: f64,
    /// The share of round trips that ended in an error.
    pub error_rate: f64,
}
