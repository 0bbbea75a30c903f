//! How a replica gets its data, and what happens to each node when the view changes.

use std::mem;
use std::sync::Arc;

use super::node::Message;
use super::routing::{Access, Redirect, compute_slot};
use super::view::{Role, View};
use super::{Deployment, NodeId};
use crate::commands::format_wait_reply;
use crate::engine::blocking::BlockReason;
use crate::engine::pubsub::Topic;
use crate::engine::{Engine, Snapshot};

impl Deployment {
    /// Calls `run` with the node's engine. A replica that is in sync has its master's data meanwhile.
    pub(super) fn with_data<T>(&mut self, node: NodeId, run: impl FnOnce(&mut Engine) -> T) -> T {
        let Some(source) = self.get_node(node).data_source else { return run(&mut self.engines[node]) };
        let [replica, master] =
            self.engines.get_disjoint_mut([node, source]).expect("a node does not replicate itself");
        let exchange_data = |replica: &mut Engine, master: &mut Engine, is_borrowed: bool| {
            replica.open_db(master.dbs.len() - 1);
            master.open_db(replica.dbs.len() - 1);
            mem::swap(&mut replica.dbs, &mut master.dbs);
            replica.scripts.swap_libraries(&mut master.scripts);
            let state = replica.node.as_mut().expect("a replica has a node state");
            state.has_borrowed_data = is_borrowed;
            state.offset_base = master.get_replication_offset();
        };
        exchange_data(replica, master, true);
        let result = run(replica);
        exchange_data(replica, master, false);
        result
    }

    /// Tells each master whether it must report its changes.
    pub(super) fn mark_observed_replicas(&mut self) {
        let Some(views) = self.views.as_ref().filter(|views| views.current.layout.count_data_nodes() > 1)
        else {
            return;
        };
        self.engines
            .iter_mut()
            .flat_map(|engine| &mut engine.node)
            .for_each(|node| node.has_observed_replica = false);
        for (id, node) in views.current.iter_nodes() {
            if let Some(source) =
                node.data_source.filter(|_| self.engines[id].clients.iter_all().next().is_some())
            {
                self.engines[source].node.iter_mut().for_each(|node| node.has_observed_replica = true);
            }
        }
    }

    /// Lets a master's change reach the watches, blocked reads and subscribers of its replicas.
    pub(super) fn notify_replicas(&mut self, master: NodeId, change: &Message) {
        for replica in 0..self.count_nodes() {
            if self.get_node(replica).data_source == Some(master) {
                self.with_data(replica, |engine| {
                    match change {
                        Message::KeyModified { db, key, class, event } => {
                            engine.signal_modified_key(*db, key, *class, event)
                        }
                        _ => engine.signal_all_keys_replaced(),
                    }
                    engine.serve_ready_keys();
                });
            }
        }
    }

    /// Applies `change` to the view, and brings every node's data, role and clients in line with it.
    pub(super) fn change_view(&mut self, change: impl FnOnce(&mut View)) {
        let Some(old) = self.get_view().cloned() else { return };
        let mut view = View::clone(&old);
        change(&mut view);
        let offsets = Vec::from_iter(
            (0..self.count_nodes()).map(|id| self.with_data(id, |engine| engine.get_replication_offset())),
        );
        for (id, old_node) in old.iter_nodes() {
            let node = &view.nodes[id];
            let data_source = match node.role {
                Role::Replica { master }
                    if node.is_running && !node.is_lagging && view.nodes[master].is_running =>
                {
                    Some(master)
                }
                _ => None,
            };
            // An offset says nothing about the writes of another master.
            let keeps_offset = data_source.is_none() && node.is_running && node.role == old_node.role;
            view.nodes[id].frozen_offset = if keeps_offset { offsets[id] } else { 0 };
            view.nodes[id].data_source = data_source;
            if let Some(source) = old_node.data_source.filter(|_| data_source.is_none()) {
                let [replica, master] = self.engines.get_disjoint_mut([id, source]).expect("they differ");
                replica.open_db(master.dbs.len() - 1);
                replica.dbs[..master.dbs.len()].clone_from_slice(&master.dbs);
                replica.scripts.swap_libraries(&mut master.scripts.clone());
            }
        }
        let view = Arc::new(view);
        self.views.iter_mut().for_each(|views| views.current = Arc::clone(&view));
        for (engine, (id, node)) in self.engines.iter_mut().zip(view.iter_nodes()) {
            let changes = engine.changes();
            let state = engine.node.as_mut().expect("it has a node state");
            state.view = Arc::clone(&view);
            state.offset_base = offsets[id].wrapping_sub(changes);
            if old.nodes[id].is_running && !node.is_running {
                engine.load_snapshot(Snapshot::default());
            } else if node.data_source.is_some() {
                engine.dbs.fill_with(Default::default);
            }
            engine.apply_own_role();
        }
        for (id, node) in view.iter_nodes() {
            self.with_data(id, |engine| {
                if node.data_source.is_some() && node.data_source != old.nodes[id].data_source {
                    engine.signal_all_keys_replaced();
                }
                engine.update_waiting_clients();
                engine.serve_ready_keys();
            });
        }
    }
}

impl Engine {
    /// Makes the engine's own state agree with its role in the view.
    pub(super) fn apply_own_role(&mut self) {
        let Some(node) = &self.node else { return };
        let connected_replica_count =
            node.view.iter_replicas(node.id).filter(|(_, replica)| replica.is_running).count();
        let master_address = match node.get_info().role {
            Role::Replica { master } => Some(node.view.nodes[master].address),
            _ => None,
        };
        self.config.set_replication_state(master_address, connected_replica_count);
        match master_address {
            Some(_) if !self.is_replica() => self.demote_to_replica(),
            Some(_) => {}
            None => self.promote_to_master(),
        }
    }

    fn signal_all_keys_replaced(&mut self) {
        self.signal_replaced_keys(|_, _, _| true);
        self.invalidate_all();
    }

    /// Answers each WAIT that is now satisfied, and each blocked command or subscription whose slot has left.
    fn update_waiting_clients(&mut self) {
        for id in self.clients.filter_ids(|client| client.blocked_command.is_some()) {
            let client = &self.clients[id];
            let acknowledgement_count = self.count_acknowledgements(client);
            match client.blocked_command.as_deref().map(|blocked| (&blocked.reason, blocked.command.name)) {
                Some((BlockReason::Replicas(_), "wait")) => {
                    let reply = format_wait_reply(acknowledgement_count);
                    if acknowledgement_count >= client.node_state.awaited_replica_count.into() {
                        self.reply_to_blocked(id, |_, out| out.raw(reply));
                    } else if let Some(blocked) = &mut self.clients[id].blocked_command {
                        blocked.reason = BlockReason::Replicas(reply);
                    }
                }
                Some((BlockReason::Keys { keys, .. }, _)) if let Some(node) = self.get_cluster_node() => {
                    let keys = &[&*keys[0]];
                    let access = Access {
                        keys,
                        is_write: false,
                        is_channel: false,
                        is_asking: true,
                        reads_from_replica: true,
                    };
                    // A client stays blocked on a migrating slot until the slot has moved.
                    let redirect = self
                        .route_access(node, &access)
                        .err()
                        .filter(|redirect| !matches!(redirect, Redirect::Ask { .. }));
                    if let Some(error) = redirect.map(|redirect| redirect.to_error(node)) {
                        self.reply_to_blocked(id, |_, out| out.error(error.text()));
                    }
                }
                _ => {}
            }
        }
        let Some(node) = self.get_cluster_node() else { return };
        let subscriptions = self.pubsub.0[Topic::Shard as usize].iter();
        let foreign = subscriptions
            .filter(|(channel, _)| node.view.get_slot_shard(compute_slot(channel)) != node.get_info().shard);
        for (channel, subscribers) in
            Vec::from_iter(foreign.map(|(channel, ids)| (channel.clone(), ids.clone())))
        {
            for id in subscribers {
                self.unsubscribe(id, Topic::Shard, &channel);
                let remaining_count = self.clients[id]
                    .subscriptions
                    .as_ref()
                    .map_or(0, |topics| topics[Topic::Shard as usize].len());
                self.deliver(id, |out| {
                    out.push(3);
                    out.bulk("sunsubscribe");
                    out.bulk(&channel);
                    out.count(remaining_count);
                });
            }
        }
    }
}
