//! Drives a world through one random run: draws latencies, injects the planned faults, and detects the end.

use super::event_queue::EventQueue;
use super::{PlannedFault, Schedule};
use crate::fault::{FaultAction, FaultKind};
use crate::runtime::Operation;
use crate::search::{CancellationToken, Pct, Rng, SchedulingPolicy};
use crate::world::{Action, MAX_LATENCY_MS, NEVER, ProcessId, Request, Target, World};

/// A reply and the next request each take 1 to 10 ms.
const MIN_LATENCY_MS: u64 = 2;
/// Priority scheduling examines every process in each step, so larger worlds do not use it.
const MAX_PRIORITIZED_PROCESSES: usize = 24;

const MAX_STEPS_TO_WRITE: u64 = 12;

struct Priorities {
    policy: Pct,
    /// A buffer.
    enabled: Vec<usize>,
}

pub(crate) struct Scheduler<'a> {
    rng: Rng,
    /// Without priorities, the time of each process's next step. With them, the latest time for it.
    queue: EventQueue,
    priorities: Option<Priorities>,
    remaining_faults: &'a [PlannedFault],
    /// The number of steps since the last fault, without idle polling.
    busy_step_count: u64,
    /// The kind of finding at which to stop.
    goal: Option<&'a str>,
}

impl<'a> Scheduler<'a> {
    /// Runs `world` to its end, or until it finds `goal`. Returns false if `stop` was cancelled first.
    pub fn run(
        world: &mut World,
        schedule: &'a Schedule,
        goal: Option<&'a str>,
        stop: &CancellationToken,
    ) -> bool {
        let (mut rng, process_count) = (Rng::new(schedule.seed), world.processes.0.len());
        let is_prioritized =
            rng.one_in(4) && process_count <= MAX_PRIORITIZED_PROCESSES && world.model.inputs <= 32;
        let create_priorities =
            || Priorities { policy: Pct::new(rng.fork(), 4, 20 * process_count as u64), enabled: Vec::new() };
        let mut scheduler = Self {
            priorities: is_prioritized.then(create_priorities),
            rng,
            queue: EventQueue::new(process_count),
            remaining_faults: &schedule.faults,
            busy_step_count: 0,
            goal,
        };
        let delay_start = Action::DelayStart(schedule.stagger_ms);
        for target in world.processes.ids().map(Target::from).filter(|_| schedule.stagger_ms > 0) {
            if world.is_allowed(target, delay_start) && scheduler.rng.one_in(2) {
                world.apply(target, delay_start);
            }
        }
        world.changed_processes = world.processes.ids().collect();
        scheduler.run_steps(world, stop)
    }

    fn run_steps(&mut self, world: &mut World, stop: &CancellationToken) -> bool {
        let mut remaining_steps = 5_000_000 + 5000 * world.model.inputs as u64;
        let mut next_check_ms = 0;
        loop {
            while let Some(process) = world.changed_processes.pop() {
                self.plan_requests(world, process);
            }
            if self.goal.is_some_and(|goal| world.has_found(goal)) {
                return true;
            }
            let (next_step, timer_ms) = (self.queue.peek(), world.get_next_timer_ms());
            let time_ms = next_step.map_or(timer_ms, |(time_ms, _)| time_ms.min(timer_ms));
            if time_ms >= next_check_ms || next_step.is_none() {
                if stop.is_cancelled() {
                    return false;
                }
                let end_ms = world.get_end_time_ms(time_ms);
                if time_ms >= end_ms || remaining_steps == 0 {
                    world.advance_clock(end_ms.min(time_ms).min(timer_ms.saturating_sub(1)));
                    world.finish(remaining_steps == 0);
                    return true;
                }
                // A fault can end before the next check, and the horizon then is at least this far away.
                next_check_ms = end_ms.min(time_ms + world.model.get_horizon_length_ms().min(1000));
            }
            remaining_steps = remaining_steps.saturating_sub(1);
            match next_step.map(|next_step| self.choose_process(world, next_step)) {
                Some((time_ms, process)) if time_ms < timer_ms => {
                    world.advance_clock(time_ms);
                    let (_, target) =
                        find_next_request(world, process).expect("a queued process has a request");
                    let action = self.choose_action(world, target);
                    world.apply(target, action);
                }
                _ => world.advance_clock(timer_ms),
            }
        }
    }

    /// Draws a time for each of the process's requests that lacks one, or could not run at the one that it had.
    #[inline]
    fn plan_requests(&mut self, world: &mut World, process: ProcessId) {
        let now = world.now;
        for request in world.processes[process].requests.iter_mut().filter(|request| request.has_timer()) {
            if request.planned_at_ms.is_none_or(|planned_at_ms| planned_at_ms < now) {
                request.planned_at_ms = Some(request.ready_at_ms.max(now) + self.draw_latency(request));
            }
        }
        self.queue.set_time(process, find_next_request(world, process).map(|(time_ms, _)| time_ms));
    }

    #[inline]
    fn draw_latency(&mut self, request: &Request) -> u64 {
        let bits = self.rng.next_u64();
        let one_way_ms = |bits: u64| 1 + (((bits & 0xffff) * 10) >> 16);
        let latency_ms = match self.priorities {
            Some(_) => MAX_LATENCY_MS,
            None if request.is_unsent() => one_way_ms(bits) + one_way_ms(bits >> 16),
            None => one_way_ms(bits),
        };
        match request.operation.get_jitter_ms() {
            jitter_ms @ 1.. if request.planned_at_ms.is_none() => latency_ms + self.rng.between(0, jitter_ms),
            _ => latency_ms,
        }
    }

    /// With priorities, any process may go first whose messages could arrive before the earliest one must.
    #[inline]
    fn choose_process(&mut self, world: &World, (latest_ms, first): (u64, ProcessId)) -> (u64, ProcessId) {
        let Some(Priorities { policy, enabled }) = &mut self.priorities else { return (latest_ms, first) };
        let get_earliest_ms = |index| {
            self.queue
                .get_time(ProcessId(index))
                .map_or(NEVER, |time_ms| time_ms - (MAX_LATENCY_MS - MIN_LATENCY_MS))
        };
        enabled.clear();
        enabled.extend((0..world.processes.0.len()).filter(|&index| get_earliest_ms(index) <= latest_ms));
        let index = policy.choose(enabled).unwrap_or(first.0);
        (get_earliest_ms(index).max(world.now), ProcessId(index))
    }

    #[inline]
    fn choose_action(&mut self, world: &World, target: Target) -> Action {
        if let Operation::Random(bound) = world.get_request(target).operation {
            return Action::Draw(self.rng.below(bound));
        }
        let default_action = world.get_default_action(target);
        let Some((fault, later_faults)) = self.remaining_faults.split_first() else { return default_action };
        // Most of a polling worker's steps are idle, and faults there show nothing.
        let is_idle = world.processes[target.process].job.is_none()
            && world.now > world.last_activity_ms + 2 * MAX_LATENCY_MS;
        if is_idle || default_action != Action::Run {
            return default_action;
        }
        self.busy_step_count += 1;
        // One fault in three waits a few steps for the point directly after a write, where most bugs are.
        let waits_for_write = fault.seed % 3 == 1 && !world.processes[target.process].has_just_written;
        let is_due = self.busy_step_count
            > fault.after.saturating_add(if waits_for_write { MAX_STEPS_TO_WRITE } else { 0 });
        let Some(action) = is_due.then(|| choose_fault_action(world, target, fault)).flatten() else {
            return default_action;
        };
        self.remaining_faults = later_faults;
        self.busy_step_count = 0;
        action
    }
}

/// The process's enabled request with the earliest planned time.
#[inline]
fn find_next_request(world: &World, process: ProcessId) -> Option<(u64, Target)> {
    let requests = world.processes[process].requests.iter().enumerate();
    let planned = requests.filter_map(|(request_index, request)| {
        Some((request.planned_at_ms?, Target { process, request_index }))
    });
    planned.filter(|&(_, target)| world.is_enabled(target)).min_by_key(|&(time_ms, _)| time_ms)
}

/// Returns `None` if the fault cannot be injected at `target`.
#[cold]
fn choose_fault_action(world: &World, target: Target, fault: &PlannedFault) -> Option<Action> {
    let (mut rng, kind) = (Rng::new(fault.seed), fault.kind);
    let phase = *rng.pick(kind.phases())?;
    let duration_ms = match kind {
        FaultKind::Failover => draw_log_uniform(&mut rng, 12),
        _ if kind.has_duration() => choose_fault_duration(world, target.process, &mut rng),
        _ => 0,
    };
    let variants = Action::list_variants(FaultAction { kind, target, phase, duration_ms });
    let allowed: Vec<Action> = variants.filter(|&action| world.is_allowed(target, action)).collect();
    // Losing all data hides what losing some would show, so it is the rarer failover.
    if kind == FaultKind::Failover && rng.one_in(2) { allowed.first() } else { rng.pick(&allowed) }.copied()
}

/// A number from 1 to `2^bits`, as likely to be small as large.
fn draw_log_uniform(rng: &mut Rng, bits: u64) -> u64 {
    let scale = 1 << rng.between(4, bits);
    rng.between(1, scale)
}

/// Mostly until just after some lease has expired, and another process has had time to take it over.
fn choose_fault_duration(world: &World, process: ProcessId, rng: &mut Rng) -> u64 {
    const MAX_DURATION_MS: u64 = 3_600_000;
    let deadlines = world.list_lease_deadlines().chain(world.processes[process].idle_deadline_ms);
    let deadlines: Vec<u64> =
        deadlines.filter(|&deadline_ms| deadline_ms <= world.now + MAX_DURATION_MS).collect();
    match rng.pick(&deadlines) {
        Some(deadline_ms) if !rng.one_in(5) => {
            let margin_ms = if rng.one_in(3) { draw_log_uniform(rng, 12) } else { rng.between(1, 6000) };
            deadline_ms.saturating_sub(world.now) + margin_ms
        }
        _ => draw_log_uniform(rng, 17),
    }
}
