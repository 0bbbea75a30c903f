//! The changes of a topology: those that a test or a scheduler asks for, and automatic failovers.

use super::routing::compute_slot;
use super::view::{Role, SLOT_COUNT, View};
use super::{Deployment, MAX_REPLICA_COUNT, NodeId, Topology};
use crate::command::flags::CONTROL;
use crate::db::field_deadline;
use crate::engine::Class;
use crate::engine::pubsub::Topic;

/// A change of the topology.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Control {
    /// The node loses its connections and its data, and refuses new connections.
    Stop(NodeId),
    /// A stopped node comes back empty. A master that has been replaced, stopped or not, becomes a replica.
    Start(NodeId),
    /// A lagging replica keeps the data that it has now. It catches up when it stops lagging.
    SetLag {
        /// The replica.
        node: NodeId,
        /// Whether it lags from now on.
        is_lagging: bool,
    },
    /// Promotes a replica. What it has not applied is lost.
    Failover {
        /// The new master.
        replica: NodeId,
        /// What becomes of its master.
        old_master: OldMaster,
    },
    /// REPLICAOF: the node replicates `master`, or with `None` becomes a master that replaces no other.
    SetMaster {
        /// The node that changes its role.
        node: NodeId,
        /// Its new master.
        master: Option<NodeId>,
    },
    /// Starts or continues to migrate a slot of a cluster. The keys that have moved answer ASK.
    MigrateSlot {
        /// The hash slot.
        slot: u16,
        /// The master that imports it.
        target: NodeId,
        /// The keys to move now. If it is empty, all of them move.
        keys: Vec<Vec<u8>>,
    },
    /// Moves the rest of a migrating slot's keys, which then answer MOVED.
    FinishSlot(u16),
    /// Sets Sentinel's `down-after-milliseconds`, or a cluster's node timeout.
    SetFailureTimeout {
        /// The index of the master that it applies to.
        shard: usize,
        /// How long a node must be stopped to be considered down.
        timeout_ms: u64,
    },
}

/// What a failover does to the master that it replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OldMaster {
    /// It becomes a replica. Its connections stay open and get READONLY, but blocked ones get an error and close.
    Demote,
    /// It becomes a replica, and the connections of both nodes close, as after a failover by Sentinel.
    DemoteAndDisconnect,
    /// It goes on accepting writes, as if a partition hid the failover from it.
    Keep,
}

impl Deployment {
    /// Applies `control`, or says why it does not fit the topology and changes nothing.
    pub fn apply(&mut self, control: Control) -> Result<(), String> {
        self.check_control(&control)?;
        self.mark_observed_replicas();
        self.apply_checked(control);
        self.deliver_messages();
        Ok(())
    }

    pub(super) fn check_control(&self, control: &Control) -> Result<(), String> {
        let view = self.get_view().ok_or("the deployment is a single standalone node")?;
        let get_node = |id: NodeId| {
            view.nodes
                .get(id)
                .ok_or(format!("there is no node {id}; the ids are 0 to {}", view.nodes.len() - 1))
        };
        let require = |condition: bool, problem: String| if condition { Ok(()) } else { Err(problem) };
        let require_running = |id: NodeId| require(get_node(id)?.is_running, format!("node {id} is stopped"));
        let require_replica = |id: NodeId| {
            require(matches!(get_node(id)?.role, Role::Replica { .. }), format!("node {id} is not a replica"))
        };
        let require_migration = |slot: u16, shard: usize| {
            require_running(view.masters[view.get_slot_shard(slot)]).and(require_running(view.masters[shard]))
        };
        match *control {
            Control::Stop(node) | Control::Start(node) => get_node(node).map(drop),
            Control::SetLag { node, .. } => require_replica(node),
            Control::Failover { replica, .. } => require_replica(replica).and(require_running(replica)),
            Control::SetMaster { node, master: None } => {
                require(get_node(node)?.role != Role::Sentinel, format!("node {node} is a sentinel"))
            }
            Control::SetMaster { node, master: Some(master) } => {
                require(get_node(node)?.role != Role::Sentinel, format!("node {node} is a sentinel"))?;
                let is_master = get_node(master)?.role == Role::Master && master != node;
                require(
                    is_master,
                    format!(
                        "node {master} is not another master, and redouble does not implement chained replicas"
                    ),
                )?;
                let followers =
                    view.iter_replicas(master).chain(view.iter_replicas(node)).filter(|&(id, _)| id != node);
                require(
                    followers.count() < MAX_REPLICA_COUNT,
                    format!("a master has at most {MAX_REPLICA_COUNT} replicas"),
                )
            }
            Control::MigrateSlot { slot, target, ref keys } => {
                require(view.layout.topology == Topology::Cluster, "only a cluster has slots".into())?;
                require(
                    usize::from(slot) < SLOT_COUNT,
                    format!("slots are 0 to {}, not {slot}", SLOT_COUNT - 1),
                )?;
                let shard = get_node(target)?.shard;
                require(view.masters[shard] == target, format!("node {target} is not a master"))?;
                require(
                    view.get_slot_shard(slot) != shard,
                    format!("node {target} already has slot {slot}"),
                )?;
                let is_free = view.migrations.get(&slot).is_none_or(|&other| other == shard);
                require(is_free, format!("slot {slot} is already migrating to another node"))?;
                require(
                    keys.iter().all(|key| compute_slot(key) == slot),
                    format!("a key is not in slot {slot}"),
                )?;
                require_migration(slot, shard)
            }
            Control::FinishSlot(slot) => require_migration(
                slot,
                *view.migrations.get(&slot).ok_or(format!("slot {slot} is not migrating"))?,
            ),
            Control::SetFailureTimeout { shard, .. } => {
                require(shard < view.masters.len(), format!("there is no master {shard}"))
            }
        }
    }

    pub(super) fn apply_checked(&mut self, control: Control) {
        let now = self.now();
        match control {
            Control::Stop(node) if !self.get_node(node).is_running => {}
            Control::Stop(node) => {
                self.disconnect_clients(node);
                self.change_view(|view| {
                    view.nodes[node].is_running = false;
                    view.nodes[node].stopped_at_ms = now;
                    view.nodes[node].is_stopped_master = view.nodes[node].role == Role::Master;
                });
            }
            Control::Start(node) => {
                if self.get_node(node).is_failed {
                    self.publish_node_event("-sdown", node);
                }
                self.change_view(|view| {
                    let master = view.masters[view.nodes[node].shard];
                    if view.nodes[node].role == Role::Master && master != node {
                        set_master(view, node, master);
                    }
                    view.nodes[node].is_running = true;
                    view.nodes[node].is_failed = false;
                    view.nodes[node].is_stopped_master = false;
                });
            }
            Control::SetLag { node, is_lagging } => {
                self.change_view(|view| view.nodes[node].is_lagging = is_lagging)
            }
            Control::Failover { replica, old_master } => self.fail_over(replica, old_master),
            Control::SetMaster { node, master } => self.change_view(|view| match master {
                Some(master) => set_master(view, node, master),
                None => promote(view, node),
            }),
            Control::MigrateSlot { slot, target, keys } => {
                self.change_view(|view| _ = view.migrations.insert(slot, view.nodes[target].shard));
                self.move_keys(slot, &keys);
            }
            Control::FinishSlot(slot) => {
                self.move_keys(slot, &[]);
                self.change_view(|view| view.moved_slots.extend(view.migrations.remove_entry(&slot)));
            }
            Control::SetFailureTimeout { shard, timeout_ms } => {
                self.change_view(|view| view.failure_timeouts_ms[shard] = timeout_ms)
            }
        }
    }

    fn disconnect_clients(&mut self, node: NodeId) {
        let engine = &mut self.engines[node];
        for id in engine.clients.filter_ids(|client| !client.peer.internal) {
            // The reply to the control that caused this must still arrive.
            if engine.clients[id].last_command.is_some_and(|command| command.has(CONTROL)) {
                engine.close(id)
            } else {
                engine.abort_connection(id)
            }
        }
    }

    fn fail_over(&mut self, replica: NodeId, policy: OldMaster) {
        let shard = self.get_node(replica).shard;
        let old_master = self.list_masters()[shard];
        if policy == OldMaster::DemoteAndDisconnect {
            [old_master, replica].into_iter().for_each(|node| self.disconnect_clients(node));
        }
        self.change_view(|view| {
            promote(view, replica);
            view.masters[shard] = replica;
            view.epochs[shard] = view.get_current_epoch() + 1;
            set_master(view, old_master, replica);
            if policy == OldMaster::Keep && view.nodes[old_master].is_running {
                view.nodes[old_master].role = Role::Master;
            }
        });
        let [old, new] = [old_master, replica].map(|node| self.get_node(node).address);
        let name = View::format_master_name(shard);
        self.publish_on_sentinels(
            "+switch-master",
            &format!("{name} {} {} {} {}", old.ip(), old.port(), new.ip(), new.port()),
        );
    }

    /// Marks the nodes that have been stopped for their timeout, and replaces failed masters where that is possible.
    pub(super) fn detect_failures(&mut self) {
        let Some(view) =
            self.get_view().filter(|view| view.nodes.iter().any(|node| !node.is_running)).cloned()
        else {
            return;
        };
        for (id, node) in view.iter_nodes() {
            if view.get_failure_ms(node).is_some_and(|time| time <= self.now()) {
                self.publish_node_event("+sdown", id);
                self.change_view(|view| view.nodes[id].is_failed = true);
            }
        }
        let can_elect = if view.layout.topology == Topology::Cluster {
            view.has_master_majority()
        } else {
            view.has_sentinel_quorum()
        };
        for (shard, &master) in view.masters.iter().enumerate() {
            if let Some(replica) =
                view.choose_replica(shard).filter(|_| can_elect && self.get_node(master).is_failed)
            {
                let is_cluster = view.layout.topology == Topology::Cluster;
                self.fail_over(
                    replica,
                    if is_cluster { OldMaster::Demote } else { OldMaster::DemoteAndDisconnect },
                );
            }
        }
    }

    fn publish_node_event(&mut self, channel: &str, id: NodeId) {
        let node = self.get_node(id);
        let master_address = self.get_node(self.list_masters()[node.shard]).address;
        let master = format!(
            "{} {} {}",
            View::format_master_name(node.shard),
            master_address.ip(),
            master_address.port()
        );
        let instance = format!("{} {} {} @ {master}", node.address, node.address.ip(), node.address.port());
        let message = match node.role {
            Role::Master => format!("master {master}"),
            Role::Replica { .. } => format!("slave {instance}"),
            Role::Sentinel => format!("sentinel {instance}"),
        };
        self.publish_on_sentinels(channel, &message);
    }

    fn publish_on_sentinels(&mut self, channel: &str, message: &str) {
        for engine in self.engines.iter_mut().filter(|engine| engine.get_role() == Role::Sentinel) {
            engine.publish(Topic::Channel, channel.as_bytes(), message.as_bytes());
        }
    }

    /// Moves `selected_keys` of a migrating slot, or all of its keys if there are none.
    fn move_keys(&mut self, slot: u16, selected_keys: &[Vec<u8>]) {
        let Some(view) = self.get_view() else { return };
        let nodes = [view.get_slot_shard(slot), view.migrations[&slot]].map(|shard| view.masters[shard]);
        let [source, target] = self.engines.get_disjoint_mut(nodes).expect("the shards differ");
        let keys = match selected_keys {
            [] => Vec::from_iter(
                source.dbs[0].keys().keys().filter(|key| compute_slot(key) == slot).map(|key| key.to_vec()),
            ),
            keys => keys.to_vec(),
        };
        for key in &keys {
            let Some(index) = source.dbs[0].keys().position(key) else { continue };
            let deadline = source.dbs[0].deadline(index);
            let (_, object) = source.dbs[0].remove_at(index);
            source.signal_modified_key(0, key, Class::Generic, "del");
            let db = &mut target.dbs[0];
            if let Some(index) = db.keys().position(key) {
                db.remove_at(index);
            }
            db.update_field_timer(key, None, field_deadline(&object));
            let (index, _) = db.find_or_add(key, || object);
            db.entry_mut(index).touched = (target.clock.now / 1000) as u32;
            db.set_deadline(index, deadline);
            target.signal_modified_key(0, key, Class::Generic, "restore");
        }
        source.serve_ready_keys();
        target.serve_ready_keys();
    }
}

fn promote(view: &mut View, node: NodeId) {
    view.nodes[node].role = Role::Master;
    view.nodes[node].is_lagging = false;
}

/// Makes `node`, and any replicas that it has, replicate `master`.
fn set_master(view: &mut View, node: NodeId, master: NodeId) {
    let shard = view.nodes[master].shard;
    for (id, info) in view.nodes.iter_mut().enumerate() {
        if id == node || info.role == (Role::Replica { master: node }) {
            info.role = Role::Replica { master };
            info.shard = shard;
        }
    }
    view.masters.iter_mut().filter(|current| **current == node).for_each(|current| *current = master);
}
