//! DOUBLE NODE and DOUBLE SLOT, and the commands and reports of replication.

use super::double::make_usage_error;
use super::prelude::*;
use crate::deployment::node::{NodeState, Request};
use crate::deployment::{Control, MAX_REPLICA_COUNT, NodeInfo, OldMaster, Role};
use crate::engine::Engine;
use crate::engine::blocking::BlockReason;

fn parse_number<T: TryFrom<i64>>(cx: &Context, text: &[u8]) -> CommandResult<T> {
    parse::strict_int(text).and_then(|number| number.try_into().ok()).ok_or_else(|| make_usage_error(cx))
}

pub fn control_node(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let Some(id) = args.get(1) else {
        return is(args[0], "list").then(|| list_nodes(cx.engine, out)).ok_or_else(|| make_usage_error(cx));
    };
    let node = parse_number(cx, id)?;
    let control = match (&*keyword(args[0]), &args[2..]) {
        (b"stop", []) => Control::Stop(node),
        (b"start", []) => Control::Start(node),
        (b"lag", [state]) if is(state, "on") || is(state, "off") => {
            Control::SetLag { node, is_lagging: is(state, "on") }
        }
        (b"failover", []) => Control::Failover { replica: node, old_master: OldMaster::Demote },
        (b"failover", [option]) if is(option, "keep") => {
            Control::Failover { replica: node, old_master: OldMaster::Keep }
        }
        _ => return Err(make_usage_error(cx)),
    };
    cx.submit_request(Request::Control(control))
}

pub fn control_slot(cx: &mut Context, args: &[&[u8]], _: &mut Reply) -> CommandResult {
    let slot = parse_number(cx, args[1])?;
    let control = match (&*keyword(args[0]), &args[2..]) {
        (b"migrate", [target, keys @ ..]) => Control::MigrateSlot {
            slot,
            target: parse_number(cx, target)?,
            keys: keys.iter().map(|key| key.to_vec()).collect(),
        },
        (b"finish", []) => Control::FinishSlot(slot),
        _ => return Err(make_usage_error(cx)),
    };
    cx.submit_request(Request::Control(control))
}

fn list_nodes(engine: &Engine, out: &mut Reply) {
    let mut standalone = NodeInfo::STANDALONE;
    standalone.address.set_port(engine.config.text("port").parse().unwrap_or(0));
    let nodes = engine.node.as_ref().map_or(std::slice::from_ref(&standalone), |node| &node.view.nodes);
    out.array(nodes.len());
    for (id, node) in nodes.iter().enumerate() {
        out.map(6);
        out.field("id").count(id);
        out.field("role").bulk(match node.role {
            Role::Master => "master",
            Role::Replica { .. } => "replica",
            Role::Sentinel => "sentinel",
        });
        out.field("address").bulk(node.address.to_string());
        match node.role {
            Role::Replica { master } => out.field("master").count(master),
            _ => out.field("master").null(),
        }
        out.field("running").flag(node.is_running);
        out.field("lagging").flag(node.is_lagging);
    }
}

/// The reply of WAIT.
pub fn format_wait_reply(acknowledgement_count: usize) -> &'static [u8] {
    const REPLIES: &[u8; 4 * (MAX_REPLICA_COUNT + 1)] =
        b":0\r\n:1\r\n:2\r\n:3\r\n:4\r\n:5\r\n:6\r\n:7\r\n:8\r\n";
    &REPLIES[4 * acknowledgement_count.min(MAX_REPLICA_COUNT)..][..4]
}

pub fn wait(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    if cx.engine.is_replica() {
        return Err("ERR WAIT cannot be used with replica instances. Please also note that since Redis 4.0 if a replica is \
            configured to be writable (which is not the default) writes to replicas are just local and are not propagated."
            .into());
    }
    let required_count = parse::int(args[0])?.clamp(0, u8::MAX.into()) as u8;
    let deadline = parse::timeout_millis(args[1], cx.now())?;
    let count = cx.engine.count_acknowledgements(&cx.engine.clients[cx.client_id]);
    if count < required_count.into() && cx.can_block() {
        cx.client().node_state.awaited_replica_count = required_count;
        cx.suspend(BlockReason::Replicas(format_wait_reply(count)), deadline);
    } else {
        out.count(count);
    }
    Ok(())
}

pub fn replicaof(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    if cx.engine.get_cluster_node().is_some() {
        return Err("ERR REPLICAOF not allowed in cluster mode.".into());
    }
    let is_promotion = is(args[0], "no") && is(args[1], "one");
    let port = if is_promotion {
        0
    } else {
        parse::int_in(args[1], 0..=65_535).map_err(|_| "ERR Invalid master port")?
    };
    let has_address = |node: &NodeInfo| {
        let ip = node.address.ip();
        i64::from(node.address.port()) == port
            && (is(args[0], &ip.to_string()) || ip.is_loopback() && is(args[0], "localhost"))
    };
    let master = cx.engine.node.as_ref().and_then(|node| node.view.nodes.iter().position(has_address));
    match (cx.engine.node.as_ref().map(|node| node.id), cx.engine.get_role()) {
        (_, Role::Master) if is_promotion => cx.engine.promote_to_master(),
        (_, Role::Replica { master: current }) if master == Some(current) => {
            out.status("OK Already connected to specified master");
            return Ok(());
        }
        (Some(node), _) if is_promotion || master.is_some() => {
            return cx.submit_request(Request::Control(Control::SetMaster { node, master }));
        }
        _ => return Err(CommandError::not_implemented("replicating a server outside its own deployment")),
    }
    out.ok();
    Ok(())
}

/// Each connected replica of a master, with its replication offset.
fn list_connected_replicas<'a>(engine: &Engine, node: &'a NodeState) -> Vec<(&'a NodeInfo, u64)> {
    let replicas =
        node.view.iter_replicas(node.id).map(|(_, replica)| replica).filter(|replica| replica.is_running);
    let get_offset = |replica: &NodeInfo| {
        replica.data_source.map_or(replica.frozen_offset, |_| engine.get_replication_offset())
    };
    replicas.map(|replica| (replica, get_offset(replica))).collect()
}

/// The reply of ROLE.
pub fn write_role(engine: &Engine, node: &NodeState, out: &mut Reply) {
    let offset = engine.get_replication_offset() as i64;
    match node.get_info().role {
        Role::Master => {
            let replicas = list_connected_replicas(engine, node);
            out.array(3);
            out.bulk("master");
            out.int(offset);
            out.array(replicas.len());
            for (NodeInfo { address, .. }, offset) in replicas {
                out.bulks([address.ip().to_string(), address.port().to_string(), offset.to_string()]);
            }
        }
        Role::Replica { master } => {
            let master = &node.view.nodes[master];
            out.array(5);
            out.bulk("slave");
            out.bulk(master.address.ip().to_string());
            out.int(master.address.port().into());
            out.bulk(if master.is_running { "connected" } else { "connect" });
            out.int(if master.is_running { offset } else { -1 });
        }
        Role::Sentinel => {
            out.array(2);
            out.bulk("sentinel");
            out.bulks((0..node.view.masters.len()).map(crate::deployment::view::View::format_master_name));
        }
    }
}

/// The fields of INFO's replication section from after `role` to `slaveN`.
pub fn list_replication_fields(engine: &Engine) -> Vec<(String, String)> {
    let Some(node) = &engine.node else { return vec![("connected_slaves".into(), "0".into())] };
    let mut fields = Vec::new();
    let mut add = |name: &str, value: &dyn ToString| fields.push((name.to_owned(), value.to_string()));
    if let Role::Replica { master } = node.get_info().role {
        let master = &node.view.nodes[master];
        add("master_host", &master.address.ip());
        add("master_port", &master.address.port());
        add("master_link_status", &if master.is_running { "up" } else { "down" });
        add("master_last_io_seconds_ago", &if master.is_running { 0 } else { -1 });
        add("master_sync_in_progress", &0);
        add("slave_read_repl_offset", &engine.get_replication_offset());
        add("slave_repl_offset", &engine.get_replication_offset());
        if !master.is_running {
            add(
                "master_link_down_since_seconds",
                &(engine.now().saturating_sub(master.stopped_at_ms) / 1000),
            );
        }
        add("slave_priority", &100);
        add("slave_read_only", &1);
        add("replica_announced", &1);
    }
    let replicas = list_connected_replicas(engine, node);
    add("connected_slaves", &replicas.len());
    for (index, (NodeInfo { address, .. }, offset)) in replicas.into_iter().enumerate() {
        let description =
            format!("ip={},port={},state=online,offset={offset},lag=0", address.ip(), address.port());
        add(&format!("slave{index}"), &description);
    }
    fields
}
