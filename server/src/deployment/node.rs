//! An engine's part in a deployment: what it knows about the others, and what it has to tell them.

use std::sync::Arc;

use super::routing::ScriptRouting;
use super::view::{NodeInfo, Role, View};
use super::{Control, NodeId, Topology};
use crate::blob::Blob;
use crate::command::Command;
use crate::engine::blocking::BlockReason;
use crate::engine::pubsub::Topic;
use crate::engine::{Class, Client, ClientId, Context, Engine};
use crate::error::CommandResult;

#[derive(Clone)]
pub struct NodeState {
    pub id: NodeId,
    pub view: Arc<View>,
    /// What the deployment has yet to pass on.
    pub outbox: Vec<Message>,
    /// Whether a replica in sync has clients, who may watch, cache or wait for keys.
    pub has_observed_replica: bool,
    /// Whether the databases are the master's, borrowed for one call.
    pub has_borrowed_data: bool,
    /// A master's replication offset is this plus its change counter. A replica's is this alone.
    pub offset_base: u64,
    /// The change counter before the current request.
    pub changes_before_request: u64,
    pub script_routing: ScriptRouting,
}

/// A connection's state that only a deployment uses.
#[derive(Clone, Copy, Default)]
pub struct ClientState {
    pub is_asking: bool,
    /// It has sent READONLY.
    pub reads_from_replica: bool,
    /// How many replicas its WAIT needs.
    pub awaited_replica_count: u8,
    /// The replication offset after its last write.
    pub write_offset: u64,
}

#[derive(Clone)]
pub enum Message {
    KeyModified {
        db: usize,
        key: Blob,
        class: Class,
        event: Box<str>,
    },
    /// A flush or a snapshot replaced keys in bulk.
    DataReplaced,
    Published {
        topic: Topic,
        channel: Blob,
        payload: Blob,
    },
    /// The client is blocked until the deployment has carried this out.
    Request {
        client: ClientId,
        request: Request,
    },
}

#[derive(Clone)]
pub enum Request {
    Control(Control),
    /// The other nodes' clocks follow that of the requesting one.
    ShareClock,
    /// The requesting replica stops lagging, and then replaces its master.
    CatchUpAndFailOver,
    /// DOUBLE CLOCK SKIP, over the timers of all nodes.
    SkipIdleTime {
        limit_ms: Option<u64>,
    },
    Reset,
}

impl NodeState {
    pub fn get_info(&self) -> &NodeInfo {
        &self.view.nodes[self.id]
    }

    /// How many connected replicas have every write up to `offset`.
    pub fn count_acknowledgements(&self, offset: u64) -> usize {
        let replicas = self.view.iter_replicas(self.id).filter(|(_, node)| node.is_running);
        replicas.filter(|(_, node)| node.data_source.is_some() || node.frozen_offset >= offset).count()
    }
}

impl Engine {
    pub(crate) fn get_role(&self) -> Role {
        self.node.as_ref().map_or(Role::Master, |node| node.get_info().role)
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.node.as_ref().is_some_and(|node| !node.get_info().is_running)
    }

    /// The node's state, if it belongs to a cluster.
    pub(crate) fn get_cluster_node(&self) -> Option<&NodeState> {
        self.node.as_deref().filter(|node| node.view.layout.topology == Topology::Cluster)
    }

    /// What HELLO and INFO report.
    pub(crate) fn get_mode_name(&self) -> &'static str {
        match self.get_role() {
            Role::Sentinel => "sentinel",
            _ if self.get_cluster_node().is_some() => "cluster",
            _ => "standalone",
        }
    }

    pub(crate) fn get_replication_offset(&self) -> u64 {
        match (&self.node, self.get_role()) {
            (Some(node), Role::Master) => node.offset_base.wrapping_add(self.changes()),
            (Some(node), _) if node.get_info().data_source.is_some() => node.offset_base,
            (Some(node), _) => node.get_info().frozen_offset,
            (None, _) => 0,
        }
    }

    #[inline]
    pub(crate) fn has_borrowed_data(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.has_borrowed_data)
    }

    #[inline]
    pub(crate) fn tell_replicas(&mut self, make_message: impl FnOnce() -> Message) {
        if let Some(node) = self.node.as_mut().filter(|node| node.has_observed_replica) {
            node.outbox.push(make_message());
        }
    }

    pub(crate) fn count_acknowledgements(&self, client: &Client) -> usize {
        self.node.as_ref().map_or(0, |node| node.count_acknowledgements(client.node_state.write_offset))
    }

    /// The checks of a request that depend on the node's role.
    #[cold]
    pub(crate) fn check_node_rules(
        &mut self,
        id: ClientId,
        command: &'static Command,
        args: &[&[u8]],
    ) -> CommandResult {
        if self.is_stopped() && !command.name.starts_with("double|") {
            return Err("ERR this node is stopped; DOUBLE NODE START starts it".into());
        }
        let changes = self.changes();
        self.node.iter_mut().for_each(|node| node.changes_before_request = changes);
        self.route_request(id, command, args)
    }

    /// Remembers, for WAIT, whether the client's command wrote.
    pub(crate) fn record_write_offset(&mut self, id: ClientId) {
        if self.node.as_ref().is_some_and(|node| node.changes_before_request != self.changes()) {
            self.clients[id].node_state.write_offset = self.get_replication_offset();
        }
    }
}

impl Context<'_> {
    /// Hands `request` to the deployment, which sends the reply.
    pub fn submit_request(&mut self, request: Request) -> CommandResult {
        if !self.can_block() {
            return Err(format!(
                "ERR redouble does not implement {} in a transaction or script",
                self.command.format_name()
            )
            .into());
        }
        let client = self.client_id;
        let node = self
            .engine
            .node
            .as_mut()
            .ok_or("ERR the server has one node; start it with --topology or --replicas")?;
        node.outbox.push(Message::Request { client, request });
        self.suspend(BlockReason::Deployment, None);
        Ok(())
    }
}
