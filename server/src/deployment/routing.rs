//! Hash slots, and the redirections of a cluster.

use crc::{CRC_16_XMODEM, Crc};

use super::node::NodeState;
use super::view::{Role, SLOT_COUNT};
use crate::command::Command;
use crate::command::flags::{PUBSUB, WRITE};
use crate::engine::{ClientId, Context, Engine};
use crate::error::{CommandError, CommandResult};
use crate::lua::Flags;

static SLOT_CHECKSUM: Crc<u16> = Crc::<u16>::new(&CRC_16_XMODEM);

/// Returns the text between the first `{` and the next `}`, if there is any.
fn find_hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[memchr::memchr(b'{', key)? + 1..];
    Some(&rest[..memchr::memchr(b'}', rest)?]).filter(|tag| !tag.is_empty())
}

/// The hash slot of a key in a cluster.
pub fn compute_slot(key: &[u8]) -> u16 {
    SLOT_CHECKSUM.checksum(find_hash_tag(key).unwrap_or(key)) % SLOT_COUNT as u16
}

/// What the commands of a running script are checked against.
#[derive(Clone, Copy, Default)]
pub struct ScriptRouting {
    /// The slot of the request's keys, or of the first key that the script used.
    slot: Option<u16>,
    allows_other_slots: bool,
    is_asking: bool,
}

/// Why a node does not serve a request.
#[derive(Clone, Copy, PartialEq)]
pub enum Redirect {
    CrossSlot,
    ClusterDown,
    /// The cluster is down, and `cluster-allow-reads-when-down` is on.
    ReadOnlyCluster,
    TryAgain,
    Ask {
        slot: u16,
        shard: usize,
    },
    Moved {
        slot: u16,
        shard: usize,
    },
}

impl Redirect {
    pub fn to_error(self, node: &NodeState) -> CommandError {
        let format = |code: &str, slot: u16, shard: usize| {
            let address = node.view.nodes[node.view.masters[shard]].address;
            format!("{code} {slot} {}:{}", address.ip(), address.port()).into()
        };
        match self {
            Redirect::CrossSlot => "CROSSSLOT Keys in request don't hash to the same slot".into(),
            Redirect::ClusterDown => "CLUSTERDOWN The cluster is down".into(),
            Redirect::ReadOnlyCluster => {
                "CLUSTERDOWN The cluster is down and only accepts read commands".into()
            }
            Redirect::TryAgain => "TRYAGAIN Multiple keys request during rehashing of slot".into(),
            Redirect::Ask { slot, shard } => format("ASK", slot, shard),
            Redirect::Moved { slot, shard } => format("MOVED", slot, shard),
        }
    }
}

/// Whether `error` is one that `Redirect` makes. EXEC reports those without EXECABORT.
pub fn is_redirect(error: &CommandError) -> bool {
    ["CROSSSLOT ", "CLUSTERDOWN ", "TRYAGAIN ", "ASK ", "MOVED "]
        .iter()
        .any(|code| error.text().starts_with(code.as_bytes()))
}

/// What routing needs to know about a request.
pub struct Access<'a> {
    pub keys: &'a [&'a [u8]],
    pub is_write: bool,
    /// The keys are the channels of sharded pub/sub.
    pub is_channel: bool,
    pub is_asking: bool,
    pub reads_from_replica: bool,
}

impl Engine {
    pub(crate) fn is_cluster_down(&self, node: &NodeState) -> bool {
        node.view.count_failed_masters() > 0
            && (self.config.text("cluster-require-full-coverage") == "yes"
                || !node.view.has_master_majority())
    }

    /// Returns the slot of the keys, if there are any and this node serves them.
    pub(crate) fn route_access(&self, node: &NodeState, access: &Access) -> Result<Option<u16>, Redirect> {
        let Some((first_key, other_keys)) = access.keys.split_first() else { return Ok(None) };
        let slot = compute_slot(first_key);
        if other_keys.iter().any(|key| compute_slot(key) != slot) {
            return Err(Redirect::CrossSlot);
        }
        if self.is_cluster_down(node) {
            let parameter = if access.is_channel {
                "cluster-allow-pubsubshard-when-down"
            } else {
                "cluster-allow-reads-when-down"
            };
            if self.config.text(parameter) == "no" {
                return Err(Redirect::ClusterDown);
            } else if access.is_write {
                return Err(Redirect::ReadOnlyCluster);
            }
        }
        let info = node.get_info();
        let shard = node.view.get_slot_shard(slot);
        let is_master = info.role == Role::Master;
        if let Some(&target) = node.view.migrations.get(&slot).filter(|_| is_master) {
            let missing_count =
                access.keys.iter().filter(|key| !access.is_channel && self.dbs[0].get(key).is_none()).count();
            if info.shard == shard && missing_count > 0 {
                let are_all_missing = missing_count == access.keys.len();
                return Err(if are_all_missing {
                    Redirect::Ask { slot, shard: target }
                } else {
                    Redirect::TryAgain
                });
            }
            if info.shard == target && access.is_asking {
                let is_unstable = missing_count > 0 && other_keys.iter().any(|key| key != first_key);
                return if is_unstable { Err(Redirect::TryAgain) } else { Ok(Some(slot)) };
            }
        }
        let serves_reads = (access.reads_from_replica || access.is_channel) && !access.is_write;
        if info.shard == shard && (is_master || serves_reads) {
            Ok(Some(slot))
        } else {
            Err(Redirect::Moved { slot, shard })
        }
    }

    pub(super) fn route_request(
        &mut self,
        id: ClientId,
        command: &'static Command,
        args: &[&[u8]],
    ) -> CommandResult {
        let Some(node) = self.get_cluster_node() else { return Ok(()) };
        let client = &self.clients[id];
        let state = client.node_state;
        let mut keys = command.keys.find(args).filter(|_| command.name != "sunsubscribe").unwrap_or_default();
        let mut is_channel = command.has(PUBSUB);
        if let Some(transaction) = client
            .transaction
            .as_ref()
            .filter(|transaction| command.name == "exec" && !transaction.has_queue_error)
        {
            is_channel = transaction.queue.iter().all(|(queued, _)| queued.has(PUBSUB));
            for (queued, args) in &transaction.queue {
                let args = Vec::from_iter(args.iter().map(|arg| &**arg));
                keys.extend(queued.keys.find(&args).unwrap_or_default());
            }
        }
        let is_write = self.request_has_flags(id, command, args, WRITE);
        let access = Access {
            keys: &keys,
            is_write,
            is_channel,
            is_asking: state.is_asking,
            reads_from_replica: state.reads_from_replica,
        };
        let routed = self.route_access(node, &access).map_err(|redirect| redirect.to_error(node));
        // ASKING lasts for one command, or for one transaction.
        let ends_transaction = matches!(command.name, "exec" | "discard");
        let stays_asking =
            routed.is_ok() && command.name == "multi" || client.transaction.is_some() && !ends_transaction;
        self.clients[id].node_state.is_asking &= stays_asking;
        let routing = ScriptRouting { slot: routed?, allows_other_slots: true, is_asking: state.is_asking };
        self.node.iter_mut().for_each(|node| node.script_routing = routing);
        Ok(())
    }
}

impl Context<'_> {
    pub fn deny_in_cluster(&self, command_name: &str) -> CommandResult {
        match self.engine.get_cluster_node() {
            Some(_) => Err(format!("ERR {command_name} is not allowed in cluster mode").into()),
            None => Ok(()),
        }
    }

    /// In a cluster, a pattern of SORT must have the hash tag of the sorted key before any wildcard.
    pub fn check_sort_pattern(&self, option_name: &str, key: &[u8], pattern: &[u8]) -> CommandResult {
        if self.engine.get_cluster_node().is_none() {
            return Ok(());
        }
        let literal = pattern.split(|byte| b"*?[\\".contains(byte)).next().unwrap_or_default();
        let is_fixed = literal.len() == pattern.len() || find_hash_tag(literal).is_some();
        if is_fixed && compute_slot(literal) == compute_slot(key) {
            return Ok(());
        }
        let reason = "when keys formed by the pattern may be in different slots";
        Err(format!("ERR {option_name} option of SORT denied in Cluster mode {reason}.").into())
    }

    /// Applies the flags of a script that is about to run. One with no `#!` line has none.
    pub fn start_script_routing(&mut self, flags: Option<Flags>) -> CommandResult {
        if self.engine.get_cluster_node().is_none() {
            return Ok(());
        }
        let has_flag = |name: &str| flags.map(|flags| flags.names().any(|flag| flag == name));
        if has_flag("no-cluster") == Some(true) {
            return Err("ERR Can not run script on cluster, 'no-cluster' flag is set.".into());
        }
        let allows_other_slots = has_flag("allow-cross-slot-keys") != Some(false);
        self.engine
            .node
            .iter_mut()
            .for_each(|node| node.script_routing.allows_other_slots = allows_other_slots);
        Ok(())
    }

    #[cold]
    pub(crate) fn route_script_call(&mut self, command: &Command, args: &[&[u8]]) -> CommandResult {
        let Some(node) = self.engine.get_cluster_node() else { return Ok(()) };
        let routing = node.script_routing;
        let access = Access {
            keys: &command.keys.find(args).unwrap_or_default(),
            is_write: command.has(WRITE),
            is_channel: command.has(PUBSUB),
            is_asking: routing.is_asking,
            reads_from_replica: self.engine.clients[self.client_id].node_state.reads_from_replica,
        };
        let name = command.name;
        let slot = self.engine.route_access(node, &access).map_err(|redirect| match redirect {
            Redirect::CrossSlot => format!("ERR Command '{name}' in script attempted to access keys that don't hash to the same slot"),
            Redirect::ClusterDown => "ERR Script attempted to execute a command while the cluster is down".into(),
            Redirect::ReadOnlyCluster => "ERR Script attempted to execute a write command while the cluster is down and readonly".into(),
            Redirect::TryAgain => format!(
                "ERR Unable to execute command '{name}' in script because undeclared keys were accessed during rehashing of the slot"
            ),
            Redirect::Ask { .. } | Redirect::Moved { .. } => "ERR Script attempted to access a non local key in a cluster node".into(),
        })?;
        if slot.is_none() || routing.allows_other_slots {
            return Ok(());
        }
        if routing.slot.is_some() && routing.slot != slot {
            return Err("ERR Script attempted to access keys that do not hash to the same slot".into());
        }
        self.engine.node.iter_mut().for_each(|node| node.script_routing.slot = slot);
        Ok(())
    }
}
