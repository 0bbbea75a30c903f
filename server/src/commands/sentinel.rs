//! What a sentinel answers. SENTINEL is not in the command table, because a data node does not know it.

use super::prelude::*;
use crate::deployment::node::{NodeState, Request};
use crate::deployment::view::{SENTINEL_QUORUM, View};
use crate::deployment::{Control, NodeId, OldMaster, Role};

static SENTINEL: Command = Command::new("sentinel", -2, ADMIN, Keys::None, sentinel);
static PUBLISH: Command = Command::new("publish", 3, PUBSUB, Keys::None, |_, _, _| {
    Err("ERR Only HELLO messages are accepted by Sentinel instances.".into())
});

const SHARED_COMMANDS: &str = "acl auth client command double hello info ping psubscribe punsubscribe quit role shutdown subscribe unsubscribe";
/// Each subcommand that is implemented, with its arity.
const SUBCOMMANDS: &[(&str, i32)] = &[
    ("ckquorum", 3),
    ("failover", 3),
    ("flushconfig", 2),
    ("get-master-addr-by-name", 3),
    ("master", 3),
    ("masters", 2),
    ("myid", 2),
    ("replicas", 3),
    ("reset", 3),
    ("sentinels", 3),
    ("set", -5),
    ("slaves", 3),
];
const UNIMPLEMENTED_SUBCOMMANDS: &str =
    "config debug help info-cache is-master-down-by-addr monitor pending-scripts remove simulate-failure";

/// Looks a request up on a sentinel, given what it is on a data node.
pub fn resolve_on_sentinel(args: &[&[u8]], command: Option<&'static Command>) -> Option<&'static Command> {
    match &*keyword(args[0]) {
        b"sentinel" => Some(&SENTINEL),
        b"publish" => Some(&PUBLISH),
        name => command.filter(|_| SHARED_COMMANDS.split(' ').any(|shared| shared.as_bytes() == name)),
    }
}

fn sentinel(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let Some(&(name, arity)) = SUBCOMMANDS.iter().find(|(name, _)| is(args[0], name)) else {
        return Err(match UNIMPLEMENTED_SUBCOMMANDS.split(' ').find(|name| is(args[0], name)) {
            Some(name) => CommandError::not_implemented(&format!("SENTINEL {}", name.to_uppercase())),
            None => CommandError::with_argument("ERR unknown subcommand '", args[0], "'. Try SENTINEL HELP."),
        });
    };
    if !(Command { arity, ..SENTINEL.clone() }).accepts(args.len() + 1) {
        return Err(CommandError::arity(&format!("sentinel|{name}")));
    }
    let node = cx.engine.node.as_deref().expect("a sentinel has a node state");
    let view = &node.view;
    let shards = 0..view.masters.len();
    let shard =
        shards.clone().find(|&shard| args.get(1) == Some(&View::format_master_name(shard).as_bytes()));
    match (name, shard) {
        ("masters", _) => write_instances(node, shards.map(|shard| (shard, view.masters[shard])), out),
        ("myid", _) => out.bulk(view.format_id(node.id)),
        // A sentinel has no file, and nothing that it would have to discover again.
        ("flushconfig", _) => out.ok(),
        ("reset", _) => out.count(
            shards
                .filter(|&shard| crate::glob::matches(args[1], View::format_master_name(shard).as_bytes()))
                .count(),
        ),
        ("get-master-addr-by-name", None) => out.null_array(),
        (_, None) => return Err("ERR No such master with that name".into()),
        ("get-master-addr-by-name", Some(shard)) => {
            let address = view.nodes[view.masters[shard]].address;
            out.bulks([address.ip().to_string(), address.port().to_string()]);
        }
        ("master", Some(shard)) => write_instance(node, shard, view.masters[shard], out),
        ("replicas" | "slaves", Some(shard)) => {
            write_instances(node, view.iter_replicas(view.masters[shard]).map(|(id, _)| (shard, id)), out)
        }
        ("sentinels", Some(shard)) => write_instances(
            node,
            view.iter_sentinels().filter(|&(id, _)| id != node.id).map(|(id, _)| (shard, id)),
            out,
        ),
        ("ckquorum", Some(_)) => {
            let count = view.iter_sentinels().filter(|(_, sentinel)| !sentinel.is_failed).count();
            if count < SENTINEL_QUORUM {
                return Err(format!(
                    "NOQUORUM {count} usable Sentinels. Not enough available Sentinels to reach the specified quorum for this master. \
                     Not enough available Sentinels to reach the majority and authorize a failover"
                ).into());
            }
            out.status(format!(
                "OK {count} usable Sentinels. Quorum and failover authorization can be reached"
            ));
        }
        ("failover", Some(shard)) => {
            let replica = view.choose_replica(shard).ok_or("NOGOODSLAVE No suitable replica to promote")?;
            return cx.submit_request(Request::Control(Control::Failover {
                replica,
                old_master: OldMaster::DemoteAndDisconnect,
            }));
        }
        (_, Some(shard)) => {
            let timeout_ms = parse_settings(&args[2..])?.unwrap_or(view.failure_timeouts_ms[shard]);
            return cx.submit_request(Request::Control(Control::SetFailureTimeout { shard, timeout_ms }));
        }
    }
    Ok(())
}

/// Returns the value of `down-after-milliseconds`. A failover takes no time, so its other settings have no effect.
fn parse_settings(settings: &[&[u8]]) -> CommandResult<Option<u64>> {
    const NUMBERS: [&str; 3] = ["down-after-milliseconds", "failover-timeout", "parallel-syncs"];
    const UNIMPLEMENTED: &str = "auth-pass auth-user client-reconfig-script master-reboot-down-after-period notification-script quorum rename-command";
    let mut timeout_ms = None;
    for pair in settings.chunks(2) {
        if let Some(name) = UNIMPLEMENTED.split(' ').find(|name| is(pair[0], name)) {
            return Err(CommandError::not_implemented(&format!("SENTINEL SET {name}")));
        }
        let Some((name, value)) = NUMBERS.iter().find(|name| is(pair[0], name)).zip(pair.get(1)) else {
            return Err(CommandError::with_argument(
                "ERR Unknown option or number of arguments for SENTINEL SET '",
                pair[0],
                "'",
            ));
        };
        let invalid = || {
            CommandError::with_argument(
                "ERR Invalid argument '",
                value,
                &format!("' for SENTINEL SET '{name}'"),
            )
        };
        let number = parse::strict_int(value).filter(|&number| number > 0).ok_or_else(invalid)?;
        if *name == NUMBERS[0] {
            timeout_ms = Some(number as u64);
        }
    }
    Ok(timeout_ms)
}

fn write_instances(
    node: &NodeState,
    instances: impl Iterator<Item = (usize, NodeId)> + Clone,
    out: &mut Reply,
) {
    out.array(instances.clone().count());
    instances.for_each(|(shard, id)| write_instance(node, shard, id, out));
}

/// Describes node `id` as a member of `shard`. The times since the last ping and report are always 0.
fn write_instance(sentinel: &NodeState, shard: usize, id: NodeId, out: &mut Reply) {
    let view = &sentinel.view;
    let node = &view.nodes[id];
    let (name, role) = match node.role {
        Role::Master => (View::format_master_name(shard), "master"),
        Role::Replica { .. } => (node.address.to_string(), "slave"),
        Role::Sentinel => (view.format_id(id), "sentinel"),
    };
    let is_objectively_down = node.is_failed && node.role == Role::Master && view.has_sentinel_quorum();
    let flags = [
        ("s_down", node.is_failed),
        ("o_down", is_objectively_down),
        (role, true),
        ("disconnected", !node.is_running),
    ];
    let mut fields = Vec::new();
    let mut add = |names: &'static str, value: &dyn ToString| {
        fields.extend(names.split(' ').map(|name| (name, value.to_string())))
    };
    add("name", &name);
    add("ip", &node.address.ip());
    add("port", &node.address.port());
    add("runid", &view.format_id(id));
    add("flags", &Vec::from_iter(flags.iter().filter(|flag| flag.1).map(|flag| flag.0)).join(","));
    add("link-pending-commands", &0);
    add("link-refcount", &1);
    add("last-ping-sent last-ok-ping-reply last-ping-reply", &0);
    add("down-after-milliseconds", &view.failure_timeouts_ms[shard]);
    if node.role != Role::Sentinel {
        add("info-refresh", &0);
        add("role-reported", &role);
        add("role-reported-time", &0);
    }
    match node.role {
        Role::Master => {
            add("config-epoch", &view.epochs[shard]);
            add("num-slaves", &view.iter_replicas(id).count());
            add("num-other-sentinels", &(view.iter_sentinels().count() - 1));
            add("quorum", &SENTINEL_QUORUM);
            add("failover-timeout", &180_000);
            add("parallel-syncs", &1);
        }
        Role::Replica { master } => {
            let master = &view.nodes[master];
            add("master-link-down-time", &0);
            add("master-link-status", &if master.is_running { "ok" } else { "err" });
            add("master-host", &master.address.ip());
            add("master-port", &master.address.port());
            add("slave-priority", &100);
            add("slave-repl-offset", &node.frozen_offset);
            add("replica-announced", &1);
        }
        Role::Sentinel => {
            add("last-hello-message", &0);
            add("voted-leader", &"?");
            add("voted-leader-epoch", &0);
        }
    }
    out.map(fields.len());
    fields.iter().for_each(|(name, value)| out.field(name).bulk(value));
}

/// The fields of INFO's sentinel section.
pub fn list_sentinel_fields(view: &View) -> Vec<(String, String)> {
    let describe = |(shard, &id): (usize, &NodeId)| {
        let master = &view.nodes[id];
        let description = format!(
            "name={},status={},address={},slaves={},sentinels={}",
            View::format_master_name(shard),
            if master.is_failed { "odown" } else { "ok" },
            master.address,
            view.iter_replicas(id).count(),
            view.iter_sentinels().count(),
        );
        (format!("master{shard}"), description)
    };
    let totals = [("sentinel_masters", view.masters.len()), ("sentinel_tilt", 0)]
        .map(|(name, value)| (name.into(), value.to_string()));
    totals.into_iter().chain(view.masters.iter().enumerate().map(describe)).collect()
}
