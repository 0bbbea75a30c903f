//! What every node knows about the deployment. There is no gossip, so all of them see a change at once.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;

use super::{Layout, NodeId, Topology};
use crate::random::Random;

pub const SLOT_COUNT: usize = 16_384;
pub const SENTINEL_QUORUM: usize = 2;
/// Sentinel's default `down-after-milliseconds`.
const DEFAULT_DOWN_AFTER_MS: u64 = 30_000;

/// What a node currently is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// It accepts writes.
    Master,
    /// It has a read-only copy of a master's data.
    Replica {
        /// The node that it replicates.
        master: NodeId,
    },
    /// It has no data, and tells clients which node is the master.
    Sentinel,
}

/// The state of one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeInfo {
    /// Its current role.
    pub role: Role,
    /// Where clients reach it.
    pub address: SocketAddr,
    /// The index of the master that it started as, or started to replicate. 0 for a sentinel.
    pub shard: usize,
    /// Whether it accepts connections.
    pub is_running: bool,
    /// Whether it is a replica that has stopped applying its master's writes.
    pub is_lagging: bool,
    /// Whether the other nodes consider it down.
    pub(crate) is_failed: bool,
    pub(crate) stopped_at_ms: u64,
    /// Whether it is stopped, and was a master then. A cluster lists it as one until it starts again.
    pub(crate) is_stopped_master: bool,
    /// The master whose data it borrows, if it is a replica that is in sync.
    pub(crate) data_source: Option<NodeId>,
    /// The replication offset of a replica that is not in sync.
    pub(crate) frozen_offset: u64,
}

impl NodeInfo {
    pub(crate) const STANDALONE: NodeInfo = NodeInfo {
        role: Role::Master,
        address: SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0),
        shard: 0,
        is_running: true,
        is_lagging: false,
        is_failed: false,
        stopped_at_ms: 0,
        is_stopped_master: false,
        data_source: None,
        frozen_offset: 0,
    };
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    pub layout: Layout,
    pub seed: u64,
    pub nodes: Vec<NodeInfo>,
    /// The master that the sentinels or the cluster name, by shard.
    pub masters: Vec<NodeId>,
    /// By shard. Each failover gives its shard a new highest epoch.
    pub epochs: Vec<u64>,
    /// How long a node must be stopped to be considered down, by shard.
    pub failure_timeouts_ms: Vec<u64>,
    /// The shard of each slot that has left its initial one.
    pub moved_slots: BTreeMap<u16, usize>,
    /// The target shard of each migrating slot.
    pub migrations: BTreeMap<u16, usize>,
}

impl View {
    pub fn new(layout: Layout, seed: u64, addresses: &[SocketAddr], cluster_timeout_ms: u64) -> Self {
        let Layout { topology, master_count, replica_count } = layout;
        let describe = |(id, &address): (NodeId, &SocketAddr)| {
            let (role, shard) = match id.checked_sub(master_count) {
                None => (Role::Master, id),
                Some(_) if id >= layout.count_data_nodes() => (Role::Sentinel, 0),
                Some(index) => (Role::Replica { master: index / replica_count }, index / replica_count),
            };
            let data_source = matches!(role, Role::Replica { .. }).then_some(shard);
            NodeInfo { role, address, shard, data_source, ..NodeInfo::STANDALONE }
        };
        let is_cluster = topology == Topology::Cluster;
        View {
            layout,
            seed,
            nodes: addresses.iter().enumerate().map(describe).collect(),
            masters: (0..master_count).collect(),
            epochs: (1..=master_count as u64).map(|epoch| if is_cluster { epoch } else { 0 }).collect(),
            failure_timeouts_ms: vec![
                if is_cluster { cluster_timeout_ms } else { DEFAULT_DOWN_AFTER_MS };
                master_count
            ],
            moved_slots: BTreeMap::new(),
            migrations: BTreeMap::new(),
        }
    }

    pub fn iter_nodes(&self) -> impl Iterator<Item = (NodeId, &NodeInfo)> + Clone {
        self.nodes.iter().enumerate()
    }

    pub fn iter_replicas(&self, master: NodeId) -> impl Iterator<Item = (NodeId, &NodeInfo)> + Clone {
        self.iter_nodes().filter(move |(_, node)| node.role == Role::Replica { master })
    }

    pub fn iter_sentinels(&self) -> impl Iterator<Item = (NodeId, &NodeInfo)> + Clone {
        self.iter_nodes().filter(|(_, node)| node.role == Role::Sentinel)
    }

    pub fn has_sentinel_quorum(&self) -> bool {
        self.iter_sentinels().filter(|(_, node)| node.is_running).count() >= SENTINEL_QUORUM
    }

    /// The running replica of the shard's master that has the most data.
    pub fn choose_replica(&self, shard: usize) -> Option<NodeId> {
        let candidates = self.iter_replicas(self.masters[shard]).filter(|(_, node)| node.is_running);
        candidates.min_by_key(|(_, node)| (node.data_source.is_none(), !node.frozen_offset)).map(|(id, _)| id)
    }

    pub fn get_current_epoch(&self) -> u64 {
        self.epochs.iter().copied().max().unwrap_or(0)
    }

    /// The name by which sentinels know a shard.
    pub fn format_master_name(shard: usize) -> String {
        if shard == 0 { "mymaster".into() } else { format!("mymaster{}", shard + 1) }
    }

    /// Forty hexadecimal digits for a node, or with a higher `index` for a shard.
    pub fn format_id(&self, index: usize) -> String {
        let mut random = Random::new(self.seed ^ (index as u64 + 1) << 32);
        format!("{:016x}{:016x}{:08x}", random.next_u64(), random.next_u64(), random.next_u64() as u32)
    }

    /// The first slot of a shard at the start, as `redis-cli --cluster create` divides them.
    fn get_initial_start(&self, shard: usize) -> usize {
        (2 * shard * SLOT_COUNT + self.layout.master_count) / (2 * self.layout.master_count)
    }

    pub fn get_slot_shard(&self, slot: u16) -> usize {
        self.moved_slots.get(&slot).copied().unwrap_or_else(|| {
            let shard = usize::from(slot) * self.layout.master_count / SLOT_COUNT;
            shard + usize::from(usize::from(slot) >= self.get_initial_start(shard + 1))
        })
    }

    /// The maximal ranges of slots that belong to one shard, in order, each with its shard.
    pub fn list_slot_ranges(&self) -> Vec<(RangeInclusive<u16>, usize)> {
        let initial_starts = (0..self.layout.master_count).map(|shard| self.get_initial_start(shard) as u16);
        let moved_starts = self.moved_slots.keys().flat_map(|&slot| [slot, slot + 1]);
        let mut starts =
            Vec::from_iter(initial_starts.chain(moved_starts).filter(|&slot| usize::from(slot) < SLOT_COUNT));
        starts.sort_unstable();
        starts.dedup_by_key(|slot| self.get_slot_shard(*slot));
        let ends = starts.iter().skip(1).copied().chain([SLOT_COUNT as u16]);
        starts.iter().zip(ends).map(|(&start, end)| (start..=end - 1, self.get_slot_shard(start))).collect()
    }

    pub fn count_failed_masters(&self) -> usize {
        self.masters.iter().filter(|&&master| self.nodes[master].is_failed).count()
    }

    pub fn has_master_majority(&self) -> bool {
        2 * self.masters.iter().filter(|&&master| self.nodes[master].is_running).count() > self.masters.len()
    }

    /// When the next stopped node comes to be considered down, on the servers' clock.
    pub fn get_next_failure_ms(&self) -> Option<u64> {
        self.nodes.iter().filter_map(|node| self.get_failure_ms(node)).min()
    }

    pub fn get_failure_ms(&self, node: &NodeInfo) -> Option<u64> {
        let is_monitored = matches!(self.layout.topology, Topology::Sentinel | Topology::Cluster);
        (is_monitored && !node.is_running && !node.is_failed)
            .then(|| node.stopped_at_ms.saturating_add(self.failure_timeouts_ms[node.shard]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slot_ranges_agree_with_the_owner_of_each_slot() {
        for master_count in 1..=32 {
            let mut view = View::new(Layout { master_count, ..Layout::new(Topology::Cluster) }, 0, &[], 1);
            assert_eq!(view.list_slot_ranges().len(), master_count);
            view.moved_slots.extend([(0, master_count - 1), (5461, 0), (16_383, 0)]);
            let owners = view
                .list_slot_ranges()
                .into_iter()
                .flat_map(|(slots, shard)| slots.map(move |slot| (slot, shard)));
            assert!(owners.eq((0..SLOT_COUNT as u16).map(|slot| (slot, view.get_slot_shard(slot)))));
        }
    }
}
