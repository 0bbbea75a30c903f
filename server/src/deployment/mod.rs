//! Several engines with no I/O: replicas, Sentinel, Cluster and independent masters.
//!
//! A replica that is in sync has no data of its own. It borrows its master's for each call, so replication costs
//! nothing and cannot diverge. When it starts to lag, loses its master or is promoted, it takes a copy.
//!
//! ```
//! use redouble_server::Peer;
//! use redouble_server::deployment::{Control, Deployment, Layout, OldMaster};
//!
//! let addresses = ["127.0.0.1:7000".parse()?, "127.0.0.1:7001".parse()?];
//! let mut deployment = Deployment::new(Layout { replica_count: 1, ..Layout::default() }, 0, &addresses);
//! let clients = [0, 1].map(|node| deployment.get_engine_mut(node).connect(Peer::default()));
//! deployment.apply(Control::SetLag { node: 1, is_lagging: true })?;
//! deployment.execute(0, clients[0], &[b"SET", b"lock", b"first", b"NX"]);
//! deployment.apply(Control::Failover { replica: 1, old_master: OldMaster::Demote })?;
//! deployment.execute(1, clients[1], &[b"SET", b"lock", b"second", b"NX"]);
//! assert_eq!(deployment.get_engine_mut(1).output(clients[1]), b"+OK\r\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod controls;
mod layout;
pub(crate) mod node;
mod replication;
pub(crate) mod routing;
pub(crate) mod view;

use std::net::SocketAddr;
use std::sync::Arc;

pub use controls::{Control, OldMaster};
pub(crate) use layout::MAX_REPLICA_COUNT;
pub use layout::{Layout, Topology};
pub use routing::compute_slot;
pub use view::{NodeInfo, Role};

use crate::access::Inputs;
use crate::commands::find_skip_target;
use crate::engine::pubsub::Topic;
use crate::{ClientId, Endpoint, Engine, Outcome, Value};
use node::{Message, NodeState, Request};
use view::View;

/// A node's index: masters first, then the replicas of each master in turn, then the sentinels.
pub type NodeId = usize;

/// Engines that share a clock and a topology. A test or a scheduler decides every change of the topology.
#[derive(Clone)]
pub struct Deployment {
    engines: Vec<Engine>,
    /// `None` for a single standalone engine.
    views: Option<Views>,
}

#[derive(Clone)]
struct Views {
    current: Arc<View>,
    /// What DOUBLE RESET returns to.
    initial: Arc<View>,
}

impl From<Engine> for Deployment {
    /// A deployment of one standalone node, to which no [`Control`] applies.
    fn from(engine: Engine) -> Self {
        Deployment { engines: vec![engine], views: None }
    }
}

impl Deployment {
    /// Empty nodes at time 0. `addresses` has one for each node, which redirections and sentinels report.
    ///
    /// # Panics
    /// If the layout is not [valid](Layout::validate), or the number of addresses is wrong.
    pub fn new(layout: Layout, seed: u64, addresses: &[SocketAddr]) -> Self {
        let create_engine = |node: NodeId| {
            let mut engine = Engine::new(seed.wrapping_add(node as u64));
            if layout.topology == Topology::Cluster {
                engine.config.enable_cluster();
            }
            engine
        };
        Self::from_engines(layout, (0..addresses.len()).map(create_engine).collect(), addresses)
    }

    pub(crate) fn from_engines(layout: Layout, mut engines: Vec<Engine>, addresses: &[SocketAddr]) -> Self {
        assert_eq!((layout.validate(), layout.count_nodes()), (Ok(()), addresses.len()));
        let cluster_timeout_ms = engines[0].config.text("cluster-node-timeout").parse().unwrap_or(u64::MAX);
        let view = Arc::new(View::new(layout, engines[0].seed, addresses, cluster_timeout_ms));
        for (id, engine) in engines.iter_mut().enumerate() {
            engine.node = Some(Box::new(NodeState {
                id,
                view: Arc::clone(&view),
                outbox: Vec::new(),
                has_observed_replica: false,
                has_borrowed_data: false,
                offset_base: 0,
                changes_before_request: 0,
                script_routing: Default::default(),
            }));
            engine.apply_own_role();
        }
        Deployment { engines, views: Some(Views { current: Arc::clone(&view), initial: view }) }
    }

    fn get_view(&self) -> Option<&Arc<View>> {
        self.views.as_ref().map(|views| &views.current)
    }

    /// The layout that it started with.
    pub fn get_layout(&self) -> Layout {
        self.get_view().map(|view| view.layout).unwrap_or_default()
    }

    /// The number of nodes, sentinels included.
    pub fn count_nodes(&self) -> usize {
        self.engines.len()
    }

    /// A node's role, address and state.
    pub fn get_node(&self, node: NodeId) -> &NodeInfo {
        self.get_view().map_or(&NodeInfo::STANDALONE, |view| &view.nodes[node])
    }

    /// The current master of each shard.
    pub fn list_masters(&self) -> &[NodeId] {
        self.get_view().map_or(&[0], |view| &view.masters)
    }

    /// `REDIS_URLS` and, if there are sentinels, `REDIS_SENTINELS`, for the nodes' initial roles.
    pub fn list_variables(&self, password: Option<&str>) -> Vec<(String, String)> {
        let addresses = Vec::from_iter((0..self.count_nodes()).map(|node| self.get_node(node).address));
        list_variables(self.get_layout(), &addresses, password)
    }

    /// A node's engine, for its clients' state.
    pub fn get_engine(&self, node: NodeId) -> &Engine {
        &self.engines[node]
    }

    /// A node's engine, to connect and disconnect clients and to take their output. Commands, queries and the time
    /// must go through the deployment. After any of those, each engine may have [woken](Engine::next_woken) clients.
    pub fn get_engine_mut(&mut self, node: NodeId) -> &mut Engine {
        &mut self.engines[node]
    }

    /// Runs one command of a node's client, as [`Engine::execute`] does.
    #[inline]
    pub fn execute(&mut self, node: NodeId, client: ClientId, args: &[&[u8]]) -> Outcome {
        if self.views.is_none() {
            return self.engines[node].execute(client, args);
        }
        self.run_on_node(node, |engine| engine.execute(client, args));
        match &self.engines[node] {
            engine if engine.is_closed(client) => Outcome::Closed,
            engine if engine.is_blocked(client) => Outcome::Waiting,
            _ => Outcome::Ready,
        }
    }

    /// Reads a node's data, as [`Engine::query`] does.
    pub fn query(&mut self, node: NodeId, db: usize, args: &[&[u8]]) -> Value {
        self.with_data(node, |engine| engine.query(db, args))
    }

    /// Gives `run` the node's engine with its data, and then passes on what it did to the other nodes.
    #[inline]
    pub fn run_on_node<T>(&mut self, node: NodeId, run: impl FnOnce(&mut Engine) -> T) -> T {
        if self.views.is_none() {
            return run(&mut self.engines[node]);
        }
        self.mark_observed_replicas();
        let result = self.with_data(node, run);
        self.deliver_messages();
        result
    }

    /// The shared time in Unix milliseconds.
    pub fn now(&self) -> u64 {
        self.engines[0].now()
    }

    /// Sets every node's time, and fires the timers that are then due, automatic failovers included.
    #[inline]
    pub fn set_time(&mut self, unix_ms: u64) {
        if self.views.is_none() {
            return self.engines[0].set_time(unix_ms);
        }
        self.mark_observed_replicas();
        self.advance_all(|engine| engine.set_time(unix_ms));
        self.deliver_messages();
    }

    /// Masters go first, so that a command that a timer resumes on a replica sees no expired key.
    fn advance_all(&mut self, advance: impl Fn(&mut Engine)) {
        for borrows_data in [false, true] {
            for node in 0..self.count_nodes() {
                if self.get_node(node).data_source.is_some() == borrows_data {
                    self.with_data(node, &advance);
                }
            }
        }
    }

    /// The earliest time at which [`set_time`](Self::set_time) would change something.
    pub fn next_deadline(&self) -> Option<u64> {
        self.engines.iter().filter_map(Engine::next_deadline).chain(self.get_next_failure_deadline()).min()
    }

    /// The time at which a stopped node will be considered down, which may start a failover.
    pub fn get_next_failure_deadline(&self) -> Option<u64> {
        self.engines[0].clock.convert_to_real_time(self.get_view()?.get_next_failure_ms()?.saturating_sub(1))
    }

    /// A hash of the topology and of every node, as [`Engine::compute_fingerprint`] is of one.
    pub fn compute_fingerprint(&self, ignored: Inputs) -> u128 {
        use std::hash::Hash;
        let Some(view) = self.get_view() else { return self.engines[0].compute_fingerprint(ignored) };
        let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
        (&view.masters, &view.failure_timeouts_ms, &view.moved_slots, &view.migrations).hash(&mut hasher);
        for (engine, (id, node)) in self.engines.iter().zip(view.iter_nodes()) {
            let time_to_failure = view.get_failure_ms(node).map(|time| time.saturating_sub(self.now()));
            (node.role, node.shard, node.is_running, node.is_lagging, node.is_failed, time_to_failure)
                .hash(&mut hasher);
            engine.compute_fingerprint(ignored).hash(&mut hasher);
            // Of the replication offsets, only their order matters: to WAIT, and to the choice of a replica.
            let offsets = || view.iter_replicas(id).map(|(_, replica)| replica.frozen_offset);
            offsets().for_each(|offset| offsets().for_each(|other| offset.cmp(&other).hash(&mut hasher)));
            for (_, client) in engine.clients.iter_all() {
                let state = client.node_state;
                (state.is_asking, state.reads_from_replica).hash(&mut hasher);
                for (_, replica) in
                    view.iter_replicas(id).filter(|(_, replica)| replica.data_source.is_none())
                {
                    (replica.frozen_offset >= state.write_offset).hash(&mut hasher);
                }
            }
        }
        hasher.digest128()
    }

    fn deliver_messages(&mut self) {
        self.drain_outboxes();
        self.detect_failures();
        self.drain_outboxes();
    }

    fn drain_outboxes(&mut self) {
        loop {
            let take_outbox = |(id, engine): (NodeId, &mut Engine)| {
                engine
                    .node
                    .as_mut()
                    .filter(|node| !node.outbox.is_empty())
                    .map(|node| (id, std::mem::take(&mut node.outbox)))
            };
            let Some((sender, messages)) = self.engines.iter_mut().enumerate().find_map(take_outbox) else {
                return;
            };
            for message in messages {
                match message {
                    Message::Request { client, request } => self.serve_request(sender, client, request),
                    Message::Published { topic, channel, payload } => {
                        self.forward_publication(sender, topic, &channel, &payload)
                    }
                    change => self.notify_replicas(sender, &change),
                }
            }
        }
    }

    fn forward_publication(&mut self, sender: NodeId, topic: Topic, channel: &[u8], payload: &[u8]) {
        let Some(Views { current: view, .. }) = &self.views else { return };
        let is_receiver = |node: &NodeInfo| match (view.layout.topology, topic) {
            (Topology::Cluster, Topic::Shard) => node.shard == view.nodes[sender].shard,
            (Topology::Cluster, _) => true,
            _ => node.data_source == Some(sender),
        };
        for (id, _) in view.iter_nodes().filter(|&(id, node)| id != sender && is_receiver(node)) {
            self.engines[id].publish(topic, channel, payload);
        }
    }

    fn serve_request(&mut self, sender: NodeId, client: ClientId, request: Request) {
        // The client may have disconnected since.
        let is_waiting =
            self.engines[sender].clients.get(client).is_some_and(|client| client.blocked_command.is_some());
        let checked =
            if let Request::Control(control) = &request { self.check_control(control) } else { Ok(()) };
        let skip_target = match request {
            Request::SkipIdleTime { limit_ms } => {
                Some(find_skip_target(&self.engines, self.get_next_failure_deadline(), limit_ms))
            }
            _ => None,
        };
        // The reply comes first, because the request may close or unblock the node's clients.
        if is_waiting {
            self.engines[sender].reply_to_blocked(client, |_, out| match &checked {
                Ok(()) if let Some(time) = skip_target => out.int(time as i64),
                Ok(()) => out.ok(),
                Err(problem) => out.error(format!("ERR {problem}")),
            });
        }
        match request {
            Request::Control(control) if checked.is_ok() => self.apply_checked(control),
            Request::Control(_) => {}
            Request::CatchUpAndFailOver => {
                self.apply_checked(Control::SetLag { node: sender, is_lagging: false });
                self.apply_checked(Control::Failover { replica: sender, old_master: OldMaster::Demote });
            }
            Request::ShareClock => self.share_clock(sender),
            Request::SkipIdleTime { .. } => {
                self.advance_all(|engine| engine.set_server_time(skip_target.unwrap_or(engine.now())))
            }
            Request::Reset => self.reset(sender),
        }
    }

    fn share_clock(&mut self, sender: NodeId) {
        let clock = self.engines[sender].clock;
        self.advance_all(|engine| {
            engine.clock = crate::engine::clock::Clock { now: engine.clock.now, ..clock };
            engine.set_server_time(clock.now);
        });
    }

    fn reset(&mut self, sender: NodeId) {
        let Some(views) = &mut self.views else { return };
        let initial = Arc::clone(&views.initial);
        self.change_view(|view| *view = View::clone(&initial));
        for engine in &mut self.engines {
            engine.reset_state();
            if initial.layout.topology == Topology::Cluster {
                engine.config.enable_cluster();
            }
            engine.apply_own_role();
        }
        self.share_clock(sender);
    }
}

/// The variables that name the initial masters and the sentinels, given the address of each node.
pub fn list_variables(
    layout: Layout,
    addresses: &[SocketAddr],
    password: Option<&str>,
) -> Vec<(String, String)> {
    let format_url = |address: &SocketAddr| {
        Endpoint {
            host: address.ip().to_string(),
            port: address.port(),
            password: password.map(String::from),
        }
        .format_url()
    };
    let urls = Vec::from_iter(addresses.iter().take(layout.master_count).map(format_url));
    let sentinels =
        Vec::from_iter(addresses.iter().skip(layout.count_data_nodes()).map(SocketAddr::to_string));
    let lists = [("REDIS_URLS", urls), ("REDIS_SENTINELS", sentinels)];
    lists
        .into_iter()
        .filter(|(_, items)| !items.is_empty())
        .map(|(name, items)| (name.into(), items.join(",")))
        .collect()
}
