//! CLUSTER, and the connection commands of cluster clients.

use std::fmt::Display;

use super::prelude::*;
use crate::deployment::node::{NodeState, Request};
use crate::deployment::view::{SLOT_COUNT, View};
use crate::deployment::{Control, NodeId, NodeInfo, OldMaster, Role, compute_slot};

const RECONFIGURES: u32 = ADMIN | STALE | NO_ASYNC_LOADING;

pub const COMMANDS: &[Command] = &[
    Command::new("asking", 1, FAST, Keys::None, set_client_flag),
    Command::new("readonly", 1, LOADING | STALE | FAST, Keys::None, set_client_flag),
    Command::new("readwrite", 1, LOADING | STALE | FAST, Keys::None, set_client_flag),
    Command::new("cluster|addslots", -3, RECONFIGURES, Keys::None, refuse),
    Command::new("cluster|addslotsrange", -4, RECONFIGURES, Keys::None, refuse),
    Command::new("cluster|bumpepoch", 2, RECONFIGURES, Keys::None, refuse),
    Command::new(
        "cluster|count-failure-reports",
        3,
        ADMIN | LOADING | STALE,
        Keys::None,
        count_failure_reports,
    ),
    Command::new("cluster|countkeysinslot", 3, STALE, Keys::None, countkeysinslot),
    Command::new("cluster|delslots", -3, RECONFIGURES, Keys::None, refuse),
    Command::new("cluster|delslotsrange", -4, RECONFIGURES, Keys::None, refuse),
    Command::new("cluster|failover", -2, RECONFIGURES, Keys::None, failover),
    Command::new("cluster|flushslots", 2, RECONFIGURES, Keys::None, refuse),
    Command::new("cluster|forget", 3, RECONFIGURES, Keys::None, refuse),
    Command::new("cluster|getkeysinslot", 4, STALE, Keys::None, getkeysinslot),
    Command::new("cluster|help", 2, LOADING | STALE, Keys::None, help),
    Command::new("cluster|info", 2, LOADING | STALE, Keys::None, info),
    Command::new("cluster|keyslot", 3, LOADING | STALE, Keys::None, keyslot),
    Command::new("cluster|links", 2, LOADING | STALE, Keys::None, links),
    Command::new("cluster|meet", -4, RECONFIGURES, Keys::None, refuse),
    Command::new("cluster|migration", -4, RECONFIGURES, Keys::None, refuse),
    Command::new("cluster|myid", 2, LOADING | STALE, Keys::None, myid),
    Command::new("cluster|myshardid", 2, LOADING | STALE, Keys::None, myshardid),
    Command::new("cluster|nodes", 2, LOADING | STALE, Keys::None, nodes),
    Command::new("cluster|replicas", 3, ADMIN | LOADING | STALE, Keys::None, replicas),
    Command::new("cluster|replicate", 3, RECONFIGURES, Keys::None, refuse),
    Command::new("cluster|reset", -2, ADMIN | NOSCRIPT | STALE, Keys::None, refuse),
    Command::new("cluster|saveconfig", 2, RECONFIGURES, Keys::None, refuse),
    Command::new("cluster|set-config-epoch", 3, RECONFIGURES, Keys::None, refuse),
    Command::new("cluster|setslot", -4, RECONFIGURES, Keys::None, refuse),
    Command::new("cluster|shards", 2, LOADING | STALE, Keys::None, shards),
    Command::new("cluster|slaves", 3, ADMIN | LOADING | STALE, Keys::None, replicas),
    Command::new("cluster|slot-stats", -4, LOADING | STALE, Keys::None, refuse),
    Command::new("cluster|slots", 2, LOADING | STALE, Keys::None, slots),
    Command::new("cluster|syncslots", -3, RECONFIGURES, Keys::None, refuse),
];

fn get_node<'a>(cx: &'a Context) -> CommandResult<&'a NodeState> {
    cx.engine.get_cluster_node().ok_or("ERR This instance has cluster support disabled".into())
}

/// For the subcommands that reconfigure a cluster by hand, or report on its bus.
fn refuse(cx: &mut Context, _: &[&[u8]], _: &mut Reply) -> CommandResult {
    get_node(cx).and_then(|_| Err(CommandError::not_implemented(&cx.command.format_name())))
}

fn set_client_flag(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    get_node(cx)?;
    match cx.command.name {
        "asking" => cx.client().node_state.is_asking = true,
        name => cx.client().node_state.reads_from_replica = name == "readonly",
    }
    out.ok();
    Ok(())
}

fn help(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    get_node(cx)?;
    super::help(cx, args, out)
}

fn keyslot(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    get_node(cx).map(|_| out.int(compute_slot(args[0]).into()))
}

fn myid(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    get_node(cx).map(|node| out.bulk(node.view.format_id(node.id)))
}

fn myshardid(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    get_node(cx).map(|node| out.bulk(node.view.format_id(node.view.nodes.len() + node.get_info().shard)))
}

/// There is no cluster bus, so there are no links.
fn links(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    get_node(cx).map(|_| out.array(0))
}

fn iter_slot_keys<'a>(cx: &'a Context, slot: i64) -> impl Iterator<Item = &'a Blob> {
    cx.keyspace().keys().keys().filter(move |key| i64::from(compute_slot(key)) == slot)
}

fn countkeysinslot(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    get_node(cx)?;
    match parse::int(args[0])? {
        slot if (0..SLOT_COUNT as i64).contains(&slot) => out.count(iter_slot_keys(cx, slot).count()),
        _ => return Err("ERR Invalid slot".into()),
    }
    Ok(())
}

fn getkeysinslot(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    get_node(cx)?;
    let slot = parse::int(args[0])?;
    let count = usize::try_from(parse::int(args[1])?).ok().filter(|_| (0..SLOT_COUNT as i64).contains(&slot));
    out.counted_bulks(iter_slot_keys(cx, slot).take(count.ok_or("ERR Invalid slot or number of keys")?));
    Ok(())
}

fn find_node(view: &View, name: &[u8]) -> CommandResult<NodeId> {
    let id = (0..view.nodes.len()).find(|&id| view.format_id(id).as_bytes() == name);
    id.ok_or_else(|| CommandError::with_argument("ERR Unknown node ", name, ""))
}

fn count_failure_reports(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let NodeState { id, view, .. } = get_node(cx)?;
    let is_failed = view.nodes[find_node(view, args[0])?].is_failed;
    out.count(
        view.masters
            .iter()
            .filter(|&master| is_failed && master != id && view.nodes[*master].is_running)
            .count(),
    );
    Ok(())
}

fn failover(cx: &mut Context, args: &[&[u8]], _: &mut Reply) -> CommandResult {
    let node = get_node(cx)?;
    let is_forced = match args {
        [] => false,
        [option] if is(option, "force") || is(option, "takeover") => true,
        [_] => return Err(SYNTAX),
        _ => return Err(MISUSED_SUBCOMMAND),
    };
    let replica = node.id;
    let Role::Replica { master } = node.get_info().role else {
        return Err("ERR You should send CLUSTER FAILOVER to a replica".into());
    };
    if !is_forced && !node.view.nodes[master].is_running {
        return Err("ERR Master is down or failed, please use CLUSTER FAILOVER FORCE".into());
    }
    // Without FORCE, the replica first catches up, so nothing is lost.
    let failover = Control::Failover { replica, old_master: OldMaster::Demote };
    cx.submit_request(if is_forced { Request::Control(failover) } else { Request::CatchUpAndFailOver })
}

fn info(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    let node = get_node(cx)?;
    let view = &node.view;
    let ranges = view.list_slot_ranges();
    let failed_ranges = ranges.iter().filter(|(_, shard)| view.nodes[view.masters[*shard]].is_failed);
    let failed_count: usize = failed_ranges.map(|(slots, _)| slots.len()).sum();
    let fields: [(&str, &dyn Display); 12] = [
        ("cluster_state", &if cx.engine.is_cluster_down(node) { "fail" } else { "ok" }),
        ("cluster_slots_assigned", &SLOT_COUNT),
        ("cluster_slots_ok", &(SLOT_COUNT - failed_count)),
        ("cluster_slots_pfail", &0),
        ("cluster_slots_fail", &failed_count),
        ("cluster_known_nodes", &view.nodes.len()),
        (
            "cluster_size",
            &(0..view.masters.len()).filter(|shard| ranges.iter().any(|range| range.1 == *shard)).count(),
        ),
        ("cluster_current_epoch", &view.get_current_epoch()),
        ("cluster_my_epoch", &view.epochs[node.get_info().shard]),
        ("cluster_stats_messages_sent", &0),
        ("cluster_stats_messages_received", &0),
        ("total_cluster_links_buffer_limit_exceeded", &0),
    ];
    out.verbatim(String::from_iter(fields.map(|(name, value)| format!("{name}:{value}\r\n"))));
    Ok(())
}

/// The master of `shard` as `observer` sees it. A master that a failover has kept still names itself.
fn get_shard_master(observer: &NodeState, shard: usize) -> NodeId {
    let info = observer.get_info();
    if info.role == Role::Master && info.shard == shard { observer.id } else { observer.view.masters[shard] }
}

fn iter_shard_nodes(observer: &NodeState, shard: usize) -> impl Iterator<Item = (NodeId, &NodeInfo)> + Clone {
    let master = get_shard_master(observer, shard);
    [(master, &observer.view.nodes[master])].into_iter().chain(observer.view.iter_replicas(master))
}

fn slots(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    let node = get_node(cx)?;
    let ranges = node.view.list_slot_ranges();
    out.array(ranges.len());
    for (slots, shard) in ranges {
        let members = iter_shard_nodes(node, shard)
            .filter(|(_, member)| member.role == Role::Master || !member.is_failed);
        out.array(2 + members.clone().count());
        out.int((*slots.start()).into());
        out.int((*slots.end()).into());
        for (id, member) in members {
            out.array(4);
            out.bulk(member.address.ip().to_string());
            out.int(member.address.port().into());
            out.bulk(node.view.format_id(id));
            out.map(0);
        }
    }
    Ok(())
}

fn shards(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    let node = get_node(cx)?;
    let ranges = node.view.list_slot_ranges();
    out.array(node.view.masters.len());
    for shard in 0..node.view.masters.len() {
        let bounds = ranges
            .iter()
            .filter(|range| range.1 == shard)
            .flat_map(|(slots, _)| [*slots.start(), *slots.end()]);
        out.map(2);
        out.field("slots").array(bounds.clone().count());
        bounds.for_each(|slot| out.int(slot.into()));
        out.field("nodes").array(iter_shard_nodes(node, shard).count());
        for (id, member) in iter_shard_nodes(node, shard) {
            let offset =
                if id == node.id { cx.engine.get_replication_offset() } else { member.frozen_offset };
            out.map(7);
            out.field("id").bulk(node.view.format_id(id));
            out.field("port").int(member.address.port().into());
            out.field("ip").bulk(member.address.ip().to_string());
            out.field("endpoint").bulk(member.address.ip().to_string());
            out.field("role").bulk(if member.role == Role::Master { "master" } else { "replica" });
            out.field("replication-offset").int(offset as i64);
            out.field("health").bulk(if member.is_failed { "fail" } else { "online" });
        }
    }
    Ok(())
}

/// A line of CLUSTER NODES.
fn describe_node(observer: &NodeState, id: NodeId, now: u64) -> String {
    const BUS_PORT_OFFSET: u32 = 10_000;
    let view = &observer.view;
    let node = &view.nodes[id];
    let (role, master) = match node.role {
        Role::Replica { master } if !node.is_stopped_master => ("slave", view.format_id(master)),
        _ => ("master", "-".into()),
    };
    let mut line = format!(
        "{} {}:{}@{} {}{role}{} {master} 0 {} {} {}",
        view.format_id(id),
        node.address.ip(),
        node.address.port(),
        u32::from(node.address.port()) + BUS_PORT_OFFSET,
        if id == observer.id { "myself," } else { "" },
        if node.is_failed { ",fail" } else { "" },
        if id == observer.id { 0 } else { now },
        view.epochs[node.shard],
        if node.is_running { "connected" } else { "disconnected" },
    );
    if get_shard_master(observer, node.shard) != id {
        return line;
    }
    for (slots, _) in view.list_slot_ranges().into_iter().filter(|range| range.1 == node.shard) {
        line += &if slots.len() == 1 {
            format!(" {}", slots.start())
        } else {
            format!(" {}-{}", slots.start(), slots.end())
        };
    }
    for (&slot, &target) in view.migrations.iter().filter(|_| id == observer.id) {
        let source = view.get_slot_shard(slot);
        if source == node.shard {
            line += &format!(" [{slot}->-{}]", view.format_id(view.masters[target]));
        } else if target == node.shard {
            line += &format!(" [{slot}-<-{}]", view.format_id(view.masters[source]));
        }
    }
    line
}

fn nodes(cx: &mut Context, _: &[&[u8]], out: &mut Reply) -> CommandResult {
    let node = get_node(cx)?;
    out.verbatim(String::from_iter(
        (0..node.view.nodes.len()).map(|id| describe_node(node, id, cx.now()) + "\n"),
    ));
    Ok(())
}

fn replicas(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let node = get_node(cx)?;
    let master = find_node(&node.view, args[0])?;
    if node.view.nodes[master].role != Role::Master {
        return Err("ERR The specified node is not a master".into());
    }
    out.counted_bulks(node.view.iter_replicas(master).map(|(id, _)| describe_node(node, id, cx.now())));
    Ok(())
}
