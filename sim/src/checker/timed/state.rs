//! Serializes a world, to fingerprint it and to find the tokens that it holds.

use std::hash::{Hash, Hasher};

use redouble_server::access::Inputs;

use super::context::{CheckedWorld, Precision};
use super::history::MemoizedTask;
use crate::runtime::Transcript;
use crate::world::{MAX_LATENCY_MS, Request, World};

/// A rough size of a world's clone, without its database.
const WORLD_BYTES: usize = 2500;
const PROCESS_BYTES: usize = 1100;

pub(super) fn estimate_world_bytes(world: &CheckedWorld) -> usize {
    WORLD_BYTES + PROCESS_BYTES * world.processes.0.len() + world.database.bytes()
}

/// Everything that can affect a later step, except the time left to the horizon.
pub(super) fn serialize_world(world: &CheckedWorld, precision: Precision) -> Transcript {
    let mut out = Transcript(Vec::with_capacity(1024));
    let mut ignored_inputs = !precision.inputs;
    if precision.min_idle_ms.is_some() {
        ignored_inputs.remove(Inputs::IDLE_TIME);
    }
    let has_absolute_time = precision.inputs.contains(Inputs::TIME);
    let get_remaining = |deadline_ms: u64| deadline_ms.wrapping_sub(world.now);
    (has_absolute_time.then_some(world.now), world.next_input, world.running_producer_count).hash(&mut out);
    world.engine.compute_server_fingerprint(ignored_inputs).hash(&mut out);
    world.replica.as_ref().map(|replica| replica.compute_server_fingerprint(ignored_inputs)).hash(&mut out);
    world.failover_at_ms.map(get_remaining).hash(&mut out);
    world.database.hash_rows(has_absolute_time, &mut out);
    world.monitors.write_state(&mut out);
    for (index, process) in world.processes.0.iter().enumerate() {
        if process.owner.is_some() && process.requests.is_empty() {
            continue;
        }
        (index, &process.task, process.is_running, process.job, process.is_stopping).hash(&mut out);
        process.slot.role.retire_after.map(|_| process.finished_job_count).hash(&mut out);
        let deadlines = [process.paused_until_ms, process.partitioned_until_ms, process.idle_deadline_ms];
        deadlines.map(|deadline_ms| deadline_ms.map(get_remaining)).hash(&mut out);
        (process.redis.has_lost_session, &process.redis.transaction, process.requests.len()).hash(&mut out);
        world.engine.compute_client_fingerprint(process.redis.client, ignored_inputs).hash(&mut out);
        world.database.hash_session(index, &mut out);
        for request in &process.requests {
            let Request { id, operation, payload, state, ready_at_ms, is_delayed, begins_iteration, .. } =
                request;
            // A request that has waited for longer than the latency is simply due.
            let remaining_ms = get_remaining((ready_at_ms + MAX_LATENCY_MS).max(world.now));
            (id, operation, payload, state, is_delayed, begins_iteration).hash(&mut out);
            request.has_timer().then_some(remaining_ms).hash(&mut out);
        }
    }
    out
}

/// A hash of the data and the monitors of a run that has ended.
pub(super) fn hash_outcome(world: &CheckedWorld) -> u64 {
    let mut out = Transcript::default();
    world.engine.describe(false, false, &mut out.0);
    world.database.hash_rows(false, &mut out);
    world.monitors.write_state(&mut out);
    out.finish()
}

/// The tokens in Redis, in the monitors, in requests and replies, and in the workers' memory.
pub(super) fn find_tokens(world: &mut World<MemoizedTask>) -> Vec<u64> {
    let mut out = Transcript::default();
    for engine in [&world.engine].into_iter().chain(world.replica.as_deref()) {
        engine.describe(true, false, &mut out.0);
    }
    world.monitors.write_state(&mut out);
    for process in &world.processes.0 {
        world.engine.describe_session(process.redis.client, &mut out.0);
        world.engine.output(process.redis.client).hash(&mut out);
        process.requests.iter().for_each(|request| (&request.payload, &request.state).hash(&mut out));
    }
    let history = world.processes.0[0].task.context.history.borrow();
    let remembered = world
        .processes
        .0
        .iter()
        .filter_map(|process| process.task.node)
        .flat_map(|node| history.get_tokens(node));
    history.tokens.find_tokens(&out.0).into_iter().chain(remembered.copied()).collect()
}
