//! The nodes of a server with a topology, and typed forms of DOUBLE NODE and DOUBLE SLOT.

use super::{Error, Server};
use crate::deployment::NodeId;

/// Each of these works whichever nodes are stopped.
///
/// ```
/// use redouble_server::Server;
///
/// let server = Server::builder().set("topology", "sentinel")?.start()?;
/// let replica = server.get_node(1).expect("the master has a replica");
/// server.set_lag(1, true)?;
/// assert!(!server.command(["SET", "lock", "first", "NX"])?.is_null());
/// server.fail_over(1)?;
/// assert!(!replica.command(["SET", "lock", "second", "NX"])?.is_null());
/// # Ok::<(), redouble_server::Error>(())
/// ```
impl Server {
    /// This server, which is node 0, and then the other nodes.
    pub fn iter_nodes(&self) -> impl Iterator<Item = &Server> {
        [self].into_iter().chain(&self.other_nodes)
    }

    /// A handle with the address, commands, fault rules and journal of one node.
    pub fn get_node(&self, node: NodeId) -> Option<&Server> {
        self.iter_nodes().nth(node)
    }

    /// `REDIS_URLS` and `REDIS_SENTINELS`, where they apply.
    pub fn list_node_variables(&self) -> &[(String, String)] {
        &self.node_variables
    }

    /// Closes a node's connections and discards its data.
    pub fn stop_node(&self, node: NodeId) -> Result<(), Error> {
        self.command(["DOUBLE", "NODE", "STOP", &node.to_string()]).map(drop)
    }

    /// Starts a stopped node. A master comes back empty, or as a replica if it was replaced.
    pub fn start_node(&self, node: NodeId) -> Result<(), Error> {
        self.command(["DOUBLE", "NODE", "START", &node.to_string()]).map(drop)
    }

    /// Makes a replica stop applying its master's writes, or catch up.
    pub fn set_lag(&self, replica: NodeId, is_lagging: bool) -> Result<(), Error> {
        self.command(["DOUBLE", "NODE", "LAG", &replica.to_string(), if is_lagging { "ON" } else { "OFF" }])
            .map(drop)
    }

    /// Promotes a replica, and demotes its master.
    pub fn fail_over(&self, replica: NodeId) -> Result<(), Error> {
        self.command(["DOUBLE", "NODE", "FAILOVER", &replica.to_string()]).map(drop)
    }

    /// Moves a slot's keys to the master `target`. They answer ASK until [`finish_slot`](Self::finish_slot).
    pub fn migrate_slot(&self, slot: u16, target: NodeId) -> Result<(), Error> {
        self.command(["DOUBLE", "SLOT", "MIGRATE", &slot.to_string(), &target.to_string()]).map(drop)
    }

    /// Ends a slot's migration. Its keys answer MOVED from now on.
    pub fn finish_slot(&self, slot: u16) -> Result<(), Error> {
        self.command(["DOUBLE", "SLOT", "FINISH", &slot.to_string()]).map(drop)
    }
}
