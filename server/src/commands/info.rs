//! INFO. A field that we cannot give a true value for is left out.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::Write;

use super::prelude::*;
use crate::control::WaitState;
use crate::deployment::Role;
use crate::engine::pubsub::Topic;
use crate::engine::{Client, Engine};
use crate::random::Random;

pub const COMMANDS: &[Command] = &[Command::new("info", -1, LOADING | STALE, Keys::None, info)];

struct Lines(Vec<u8>);

impl Lines {
    fn add(&mut self, name: impl Display, value: impl Display) {
        write!(self.0, "{name}:{value}\r\n").expect("a vector accepts any bytes");
    }

    /// For counts of what never happens here.
    fn add_zeros(&mut self, names: &str) {
        names.split(' ').for_each(|name| self.add(name, 0));
    }
}

type Section = fn(&mut Engine, &mut Lines);

const SECTIONS: &[(&str, Section)] = &[
    ("Server", server),
    ("Clients", clients),
    ("Memory", memory),
    ("Persistence", persistence),
    ("Stats", stats),
    ("Replication", replication),
    ("CPU", cpu),
    ("Modules", |_, _| ()),
    ("Commandstats", command_stats),
    ("Errorstats", error_stats),
    ("Cluster", |engine, lines| lines.add("cluster_enabled", u8::from(engine.get_cluster_node().is_some()))),
    ("Keyspace", keyspace),
];

const SENTINEL_SECTIONS: &[(&str, Section)] =
    &[("Server", server), ("Clients", clients), ("Stats", stats), ("CPU", cpu), ("Sentinel", sentinel)];

fn sentinel(engine: &mut Engine, lines: &mut Lines) {
    let fields = engine.node.iter().flat_map(|node| super::sentinel::list_sentinel_fields(&node.view));
    fields.for_each(|(name, value)| lines.add(&name, value));
}

fn info(cx: &mut Context, args: &[&[u8]], out: &mut Reply) -> CommandResult {
    let sections = if cx.engine.get_role() == Role::Sentinel { SENTINEL_SECTIONS } else { SECTIONS };
    let is_requested = |name: &str| args.iter().any(|arg| is(arg, name));
    let (all, default) =
        (is_requested("all") || is_requested("everything"), args.is_empty() || is_requested("default"));
    let predicate =
        sections.iter().filter(|(name, _)| all || is_requested(name) || (default && *name != "Commandstats"));
    let texts = predicate.map(|(name, write)| {
        let mut lines = Lines(format!("# {name}\r\n").into());
        write(cx.engine, &mut lines);
        lines.0
    });
    out.verbatim(texts.collect::<Vec<_>>().join(&b"\r\n"[..]));
    Ok(())
}

/// Forty hexadecimal digits that depend only on the seed.
fn run_id(engine: &Engine, purpose: u64) -> String {
    let mut random = Random::new(engine.seed ^ purpose);
    format!("{:016x}{:016x}{:08x}", random.next_u64(), random.next_u64(), random.next_u64() as u32)
}

fn server(engine: &mut Engine, lines: &mut Lines) {
    lines.add("redis_version", engine.config.get_version());
    lines.add("redouble_version", env!("CARGO_PKG_VERSION"));
    // What a Redis that was built from a release archive reports.
    lines.add("redis_git_sha1", "00000000");
    lines.add("redis_git_dirty", 0);
    lines.add("redis_mode", engine.get_mode_name());
    lines.add("os", std::env::consts::OS);
    lines.add("arch_bits", usize::BITS);
    if let Some(host) = &engine.host {
        let uptime = engine.clock.now.saturating_sub(host.started.now) / 1000;
        lines.add("process_id", host.process_id);
        lines.add("uptime_in_seconds", uptime);
        lines.add("uptime_in_days", uptime / 86_400);
    }
    lines.add("run_id", run_id(engine, 1));
    lines.add("tcp_port", engine.config.text("port"));
    lines.add("server_time_usec", engine.clock.now * 1000 + engine.clock.micros);
    lines.add("hz", engine.config.text("hz"));
    lines.add("configured_hz", engine.config.text("hz"));
}

fn clients(engine: &mut Engine, lines: &mut Lines) {
    let count = |predicate: fn(&Client) -> bool| {
        engine.clients.iter().filter(|(_, client)| predicate(client)).count()
    };
    lines.add("connected_clients", count(|_| true));
    lines.add("cluster_connections", 0);
    lines.add("maxclients", engine.config.max_clients);
    lines.add("blocked_clients", engine.blocking.counts[WaitState::Blocked as usize]);
    lines.add("tracking_clients", count(|client| client.tracking.is_some()));
    lines.add("pubsub_clients", count(|client| client.subscriptions.is_some()));
    lines.add("watching_clients", count(|client| !client.watching.is_empty()));
    lines.add(
        "clients_in_timeout_table",
        count(|client| client.blocked_command.as_ref().is_some_and(|it| it.deadline.is_some())),
    );
    lines.add("total_watched_keys", engine.watchers.keys().count());
    lines.add("total_blocking_keys", engine.blocking.waiters.keys().count());
}

fn format_bytes(bytes: u64) -> String {
    let scale = (bytes.max(1).ilog2() / 10).min(4) as usize;
    let (size, unit) = (bytes as f64 / (1u64 << (10 * scale)) as f64, ["B", "K", "M", "G", "T"][scale]);
    format!("{size:.*}{unit}", if scale == 0 { 0 } else { 2 })
}

fn memory(engine: &mut Engine, lines: &mut Lines) {
    let used = engine.estimate_used_memory() as u64;
    engine.stats.peak_memory = engine.stats.peak_memory.max(used);
    let resident = engine.host.as_ref().map(|host| ("_rss", (host.usage)().resident));
    for (name, bytes) in [("", used), ("_peak", engine.stats.peak_memory)].into_iter().chain(resident) {
        lines.add(format_args!("used_memory{name}"), bytes);
        lines.add(format_args!("used_memory{name}_human"), format_bytes(bytes));
    }
    lines.add("number_of_cached_scripts", engine.scripts.script_count());
    lines.add("number_of_functions", engine.scripts.function_count());
    lines.add("number_of_libraries", engine.scripts.library_count());
    lines.add("maxmemory", engine.config.max_memory);
    lines.add("maxmemory_human", format_bytes(engine.config.max_memory as u64));
    lines.add("maxmemory_policy", engine.config.text("maxmemory-policy"));
    lines.add_zeros("active_defrag_running lazyfree_pending_objects lazyfreed_objects");
}

fn persistence(engine: &mut Engine, lines: &mut Lines) {
    let status = engine.save_status;
    lines.add("rdb_changes_since_last_save", engine.changes() - status.change_count_at_last_save);
    lines.add("rdb_saves", status.save_count);
    lines.add("rdb_last_save_time", engine.get_last_save_seconds());
    lines.add("rdb_last_bgsave_status", if status.has_last_failed { "err" } else { "ok" });
    lines.add_zeros("loading async_loading rdb_bgsave_in_progress");
    lines.add_zeros("aof_enabled aof_rewrite_in_progress aof_rewrite_scheduled aof_rewrites");
    // These are what Redis reports until it first writes an append-only file.
    lines.add("aof_last_bgrewrite_status", "ok");
    lines.add("aof_last_write_status", "ok");
}

fn stats(engine: &mut Engine, lines: &mut Lines) {
    let (stats, names) = (&engine.stats, |topic: Topic| engine.pubsub.0[topic as usize].len() as u64);
    for (name, count) in [
        ("total_connections_received", stats.connections),
        ("total_commands_processed", stats.commands),
        ("total_net_input_bytes", stats.bytes_in),
        ("total_net_output_bytes", stats.bytes_out),
        ("rejected_connections", stats.rejected_connections),
        ("expired_subkeys", stats.expired_fields),
        ("expired_keys", stats.expired_keys),
        ("evicted_keys", stats.evicted_keys),
        ("evicted_clients", 0),
        ("evicted_scripts", engine.scripts.evicted_count() as u64),
        ("keyspace_hits", stats.hits),
        ("keyspace_misses", stats.misses),
        ("pubsub_channels", names(Topic::Channel)),
        ("pubsub_patterns", names(Topic::Pattern)),
        ("pubsubshard_channels", names(Topic::Shard)),
        ("total_error_replies", stats.errors),
        ("client_query_buffer_limit_disconnections", stats.query_limit_disconnections),
        ("client_output_buffer_limit_disconnections", stats.output_limit_disconnections),
    ] {
        lines.add(name, count);
    }
    lines.add_zeros("sync_full sync_partial_ok sync_partial_err total_forks latest_fork_usec");
    let readers = engine.tracked.iter().flat_map(|tracked| tracked.readers.iter());
    lines.add("tracking_total_keys", readers.clone().count());
    lines.add("tracking_total_items", readers.map(|(_, clients)| clients.len()).sum::<usize>());
    let trackers = engine.clients.iter().filter_map(|(_, client)| client.tracking.as_ref());
    let prefixes: BTreeSet<_> = trackers.flat_map(|own| &own.prefixes).collect();
    lines.add("tracking_total_prefixes", prefixes.len());
}

fn replication(engine: &mut Engine, lines: &mut Lines) {
    lines.add("role", if engine.is_replica() { "slave" } else { "master" });
    super::nodes::list_replication_fields(engine).iter().for_each(|(name, value)| lines.add(name, value));
    lines.add("master_failover_state", "no-failover");
    lines.add("master_replid", run_id(engine, 2));
    lines.add("master_repl_offset", engine.get_replication_offset());
    lines.add_zeros("repl_backlog_active");
}

fn cpu(engine: &mut Engine, lines: &mut Lines) {
    if let Some(usage) = engine.host.as_ref().map(|host| (host.usage)()) {
        lines.add("used_cpu_sys", format_args!("{:.6}", usage.system_seconds));
        lines.add("used_cpu_user", format_args!("{:.6}", usage.user_seconds));
    }
}

fn command_stats(engine: &mut Engine, lines: &mut Lines) {
    for command in super::all().iter().flat_map(|command| command.subcommands.iter().chain([command])) {
        let counted = engine.stats.per_command.commands.get(command.index);
        if let Some(stats) = counted.filter(|stats| stats.calls + stats.rejected > 0) {
            let (calls, micros) = (stats.calls, stats.nanos / 1000);
            let each = micros as f64 / calls.max(1) as f64;
            let errors = format!("rejected_calls={},failed_calls={}", stats.rejected, stats.failed);
            let value = format!("calls={calls},usec={micros},usec_per_call={each:.2},{errors}");
            lines.add(format_args!("cmdstat_{}", command.name), value);
        }
    }
}

fn error_stats(engine: &mut Engine, lines: &mut Lines) {
    for (code, count) in &engine.stats.per_command.errors {
        // A script's error code need not be UTF-8.
        lines.0.extend(
            b"errorstat_".iter().chain(&**code).map(|byte| if b"#:".contains(byte) { b'_' } else { *byte }),
        );
        lines.add("", format_args!("count={count}"));
    }
}

fn keyspace(engine: &mut Engine, lines: &mut Lines) {
    /// As in Redis, the mean TTL is estimated from a sample.
    const SAMPLE: usize = 1000;
    for (index, db) in engine.dbs.iter().enumerate().filter(|(_, db)| !db.keys().is_empty()) {
        let (keys, expires, hashes) = (db.keys().len(), db.deadlines().len(), db.field_timers().len());
        let sample = db.deadlines().step_by(expires / SAMPLE + 1);
        let size = sample.len().max(1) as u128;
        let mean =
            sample.map(|deadline| u128::from(deadline.saturating_sub(engine.clock.now))).sum::<u128>() / size;
        lines.add(
            format_args!("db{index}"),
            format_args!("keys={keys},expires={expires},avg_ttl={mean},subexpiry={hashes}"),
        );
    }
}
