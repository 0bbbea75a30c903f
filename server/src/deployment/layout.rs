//! How many nodes a deployment starts with, and how they are related.

use std::fmt;
use std::str::FromStr;

const MAX_MASTER_COUNT: usize = 32;
pub const MAX_REPLICA_COUNT: usize = 8;
const SENTINEL_COUNT: usize = 3;

/// The kind of a [`Deployment`](super::Deployment).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Topology {
    /// One master.
    #[default]
    Standalone,
    /// Masters that three sentinels monitor.
    Sentinel,
    /// Masters that divide the hash slots between them.
    Cluster,
    /// Masters that know nothing of each other, as for Redlock.
    Independent,
}

const TOPOLOGY_NAMES: [(Topology, &str); 4] = [
    (Topology::Standalone, "standalone"),
    (Topology::Sentinel, "sentinel"),
    (Topology::Cluster, "cluster"),
    (Topology::Independent, "independent"),
];

impl FromStr for Topology {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = TOPOLOGY_NAMES.iter().find(|(_, name)| *name == text).map(|&(topology, _)| topology);
        found.ok_or_else(|| {
            format!("the topology is standalone, sentinel, cluster or independent, not {text:?}")
        })
    }
}

impl fmt::Display for Topology {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(TOPOLOGY_NAMES[*self as usize].1)
    }
}

/// A topology with its numbers of nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// How the masters are related.
    pub topology: Topology,
    /// The number of masters.
    pub master_count: usize,
    /// The number of replicas of each master.
    pub replica_count: usize,
}

impl Default for Layout {
    fn default() -> Self {
        Layout::new(Topology::Standalone)
    }
}

impl Layout {
    /// The default layout: a master with a replica for Sentinel, 3 masters for a cluster, and 5 independent ones.
    pub fn new(topology: Topology) -> Self {
        let master_count = match topology {
            Topology::Standalone | Topology::Sentinel => 1,
            Topology::Cluster => 3,
            Topology::Independent => 5,
        };
        Layout { topology, master_count, replica_count: usize::from(topology == Topology::Sentinel) }
    }

    /// Checks the numbers of masters and replicas.
    pub fn validate(&self) -> Result<(), String> {
        let Layout { topology, master_count, replica_count } = *self;
        if topology == Topology::Standalone && master_count != 1 {
            Err(format!("the standalone topology has 1 master, not {master_count}; choose another topology"))
        } else if !(1..=MAX_MASTER_COUNT).contains(&master_count) {
            Err(format!("masters must be from 1 to {MAX_MASTER_COUNT}, not {master_count}"))
        } else if replica_count > MAX_REPLICA_COUNT {
            Err(format!("replicas must be from 0 to {MAX_REPLICA_COUNT}, not {replica_count}"))
        } else {
            Ok(())
        }
    }

    /// The number of masters and replicas. Their ids come before those of the sentinels.
    pub fn count_data_nodes(&self) -> usize {
        self.master_count * (1 + self.replica_count)
    }

    /// The number of nodes, sentinels included.
    pub fn count_nodes(&self) -> usize {
        self.count_data_nodes() + if self.topology == Topology::Sentinel { SENTINEL_COUNT } else { 0 }
    }
}
