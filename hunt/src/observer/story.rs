//! Turns a run's events into the lines of its story.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem;

use redouble_server::access::DbKey;
use redouble_sim::fault::{FaultKind, FaultPhase};
use redouble_sim::report::text::{format_excerpt, format_seconds};
use redouble_sim::report::{EventLog, Step, StepKind};

use super::conflicts::find_conflicts;
use super::leases::LeaseTracker;
use super::selection::{Importance, Line, select_lines};
use crate::backend::redact_urls;
use crate::pattern::mask_variable_parts;
use crate::plan::Plan;
use crate::scheduler::{ActorId, Event, EventKind, FaultTarget, FaultVariant, Injection, Request, Response};

/// How often an actor's line is shown when it is the same each time, and when only its subject is.
const MAX_IDENTICAL: u32 = 2;
const MAX_SIMILAR: u32 = 3;
/// How many of an actor's requests after a fault are shown if they write.
const POST_FAULT_REQUESTS: u32 = 8;
/// Output of more lines than this in one step loses those that look like a stack trace.
const MAX_BURST_LINES: usize = 8;
const MAX_LINES_PER_STEP: usize = 200;

struct StoryBuilder<'a> {
    plan: &'a Plan,
    events: &'a [Event],
    log: EventLog,
    lines: Vec<Line>,
    occurrence_counts: HashMap<(ActorId, u64, String), u32>,
    post_fault_budgets: HashMap<ActorId, u32>,
    /// What workers sent and printed before the work began, and on which lines.
    startup_patterns: HashSet<String>,
    startup_lines: Vec<usize>,
    has_work_begun: bool,
    seeded_keys: HashSet<&'a DbKey>,
    started_actors: HashSet<ActorId>,
    conflicts: BTreeSet<usize>,
}

/// The story of a run in which `workers` took part. The caller adds the finding.
pub fn build_event_log(
    plan: &Plan,
    workers: &[usize],
    events: &[Event],
    start_ms: u64,
    end_ms: u64,
) -> EventLog {
    let mut builder = StoryBuilder {
        plan,
        events,
        log: EventLog { title: plan.path.display().to_string(), ..EventLog::default() },
        lines: Vec::new(),
        occurrence_counts: HashMap::new(),
        post_fault_budgets: HashMap::new(),
        startup_patterns: HashSet::new(),
        startup_lines: Vec::new(),
        has_work_begun: false,
        seeded_keys: HashSet::new(),
        started_actors: HashSet::new(),
        conflicts: find_conflicts(events),
    };
    for actor in
        (0..plan.requests.len()).map(|index| plan.workers.len() + index).chain(workers.iter().copied())
    {
        builder.get_lane(ActorId(actor));
    }
    let mut leases = LeaseTracker::new(start_ms, 0);
    for (index, event) in events.iter().enumerate() {
        let changes = leases.observe_event(event);
        let format_keys =
            |keys: &[DbKey]| keys.iter().map(|key| format_excerpt(&key.key, 60)).collect::<Vec<_>>();
        let line_count = builder.lines.len();
        builder.add_event(index, event, !changes.ended.is_empty());
        if let Some(line) = builder.lines.get_mut(line_count) {
            (line.acquired_locks, line.ended_locks) =
                (format_keys(&changes.acquired), format_keys(&changes.ended));
        }
    }
    select_lines(builder.lines, &mut builder.log, end_ms);
    builder.log
}

fn remove_stack_frames(printed: &[u8]) -> Vec<&[u8]> {
    let mut lines: Vec<&[u8]> =
        printed.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()).collect();
    if lines.len() > MAX_BURST_LINES {
        lines.retain(|line| !matches!(line, [b' ' | b'\t', ..] | [b'#', b'0'..=b'9', ..]));
    }
    lines.drain(..lines.len().saturating_sub(MAX_LINES_PER_STEP));
    lines
}

impl<'a> StoryBuilder<'a> {
    /// `None` for a mock or a hook.
    fn get_lane(&mut self, actor: ActorId) -> Option<usize> {
        match actor.0.checked_sub(self.plan.workers.len()) {
            None => Some(self.log.intern_actor(&format!("worker {}", actor.0))),
            Some(index) => {
                (index < self.plan.requests.len()).then(|| self.log.intern_actor(&format!("request {index}")))
            }
        }
    }

    fn add_line(
        &mut self,
        event: &Event,
        actor: Option<ActorId>,
        kind: StepKind,
        text: String,
        importance: Importance,
    ) -> &mut Line {
        let actor = actor.and_then(|actor| self.get_lane(actor));
        let step = Step { at_ms: event.elapsed_ms, actor, kind, text, reply: None, conflict: false };
        let (acquired_locks, ended_locks) = Default::default();
        self.lines.push_mut(Line {
            step,
            importance,
            has_effect: true,
            is_violation: false,
            acquired_locks,
            ended_locks,
            is_expiry: false,
        })
    }

    fn add_note(&mut self, event: &Event, text: String) {
        self.add_line(event, event.actor, StepKind::Note, text, Importance::Essential);
    }

    /// Counts an occurrence, and returns whether there have now been more than `limit`.
    fn is_repeat(&mut self, actor: ActorId, subject: u64, text: &str, limit: u32) -> bool {
        let count = self.occurrence_counts.entry((actor, subject, text.to_owned())).or_default();
        *count += 1;
        *count > limit
    }

    /// Whether the next line, which has this pattern, is known to be part of a worker's start-up.
    fn is_startup(&mut self, pattern: &str) -> bool {
        if !self.has_work_begun {
            self.startup_patterns.insert(pattern.to_owned());
            self.startup_lines.push(self.lines.len());
        }
        self.has_work_begun && self.startup_patterns.contains(pattern)
    }

    fn add_event(&mut self, index: usize, event: &'a Event, ends_lock: bool) {
        let actor = event.actor.filter(|actor| actor.0 < self.plan.workers.len() + self.plan.requests.len());
        match (&event.kind, actor) {
            (EventKind::Seeded { response }, _) => self.seeded_keys.extend(&response.changed_keys),
            (EventKind::Expired { key }, _) => {
                let text = format!("{} runs out", format_excerpt(&key.key, 60));
                let is_violation = matches!(
                    self.events.get(index + 1),
                    Some(Event { kind: EventKind::InvariantViolated, .. })
                );
                if ends_lock || is_violation {
                    let line = self.add_line(event, None, StepKind::Note, text, Importance::Repeat);
                    (line.has_effect, line.is_expiry) = (false, true);
                }
            }
            (EventKind::InvariantViolated, _) => {
                if let Some(line) = self.lines.last_mut() {
                    (line.is_violation, line.has_effect, line.importance) =
                        (true, true, Importance::Essential);
                    let line_index = self.lines.len() - 1;
                    self.startup_lines.retain(|&other| other != line_index);
                }
            }
            (EventKind::FaultEnded { target, is_demotion }, _) => {
                self.add_fault_end(event, *target, *is_demotion)
            }
            (_, None) | (EventKind::Connected, _) => {}
            (EventKind::Answered { request, response, cause, .. }, Some(actor)) => {
                self.add_request(index, cause.unwrap_or(actor), request, response)
            }
            (EventKind::Forwarded { request }, _) => {
                self.add_note(event, format!("sends {}", request.format_text()))
            }
            (EventKind::LockWait { request, cause }, _) => {
                let text = format!("waits for a lock: {}", request.format_text());
                self.add_line(event, cause.or(actor), StepKind::Note, text, Importance::Essential);
            }
            (EventKind::Started, Some(actor)) => {
                let is_initial = self.started_actors.insert(actor) && event.elapsed_ms == 0;
                if !is_initial && !self.is_repeat(actor, 0, "starts", MAX_SIMILAR) {
                    self.add_note(event, "starts".into());
                }
            }
            (EventKind::Exited { status, .. }, Some(actor)) => {
                let text = format!("exits with status {status}");
                if !self.is_repeat(actor, 0, &text, MAX_SIMILAR) {
                    self.add_note(event, text);
                }
            }
            (EventKind::Printed { output }, Some(actor)) => {
                remove_stack_frames(&output.printed)
                    .into_iter()
                    .for_each(|line| self.add_output(event, actor, line));
            }
            (EventKind::ResponseLost, _) => self.add_note(event, "gets no response".into()),
            (EventKind::FaultInjected { injection, request }, Some(actor)) => {
                self.add_fault(index, actor, *injection, request.as_deref())
            }
        }
    }

    fn add_request(&mut self, index: usize, actor: ActorId, request: &Request, response: &Response) {
        let has_effect = response.has_written;
        let is_work = request.kind != StepKind::Redis
            || response.read_keys.iter().any(|key| self.seeded_keys.contains(key));
        if is_work && response.has_changed_data && !mem::replace(&mut self.has_work_begun, true) {
            for line_index in mem::take(&mut self.startup_lines) {
                self.lines[line_index].importance =
                    self.lines[line_index].importance.min(Importance::Routine);
            }
        }
        let reply = response.format_text(request);
        // A heartbeat differs each time in its numbers, so only its subject can be compared.
        let (similar_reply, limit) = if has_effect {
            (mask_variable_parts(reply.as_bytes()), MAX_SIMILAR)
        } else {
            (reply.clone(), MAX_IDENTICAL)
        };
        let is_repeat = self.is_repeat(actor, request.subject_hash, &similar_reply, limit)
            | self.is_repeat(actor, request.content_hash ^ 1, &reply, MAX_IDENTICAL);
        let is_empty =
            !response.has_changed_data && response.is_empty(request) && !request.pattern.starts_with("SET");
        let returns_data = response.has_changed_data
            && response.content.starts_with(b"*")
            && !response.is_empty(request)
            && !request.is_compound;
        let is_routine = if request.is_administrative {
            !has_effect
        } else if is_work {
            is_empty && request.is_compound
        } else {
            !returns_data && (self.is_startup(&request.pattern) || is_empty)
        };
        let budget = self.post_fault_budgets.entry(actor).or_default();
        let follows_fault = mem::replace(budget, budget.saturating_sub(1)) > 0 && response.has_changed_data;
        let conflict = self.conflicts.contains(&index) && is_work;
        let importance = match () {
            () if conflict => Importance::Essential,
            () if is_repeat && !follows_fault => Importance::Repeat,
            () if is_routine => Importance::Routine,
            () => Importance::Essential,
        };
        let writes = response.format_script_writes(request).map(|writes| format!(" (writes: {writes})"));
        let line =
            self.add_line(&self.events[index], Some(actor), request.kind, request.format_text(), importance);
        line.step.reply = Some(reply + &writes.unwrap_or_default()).filter(|reply| !reply.is_empty());
        (line.has_effect, line.step.conflict) = (has_effect, conflict);
    }

    fn add_output(&mut self, event: &Event, actor: ActorId, line: &[u8]) {
        let text = format_excerpt(redact_urls(&String::from_utf8_lossy(line.trim_ascii())).as_bytes(), 200);
        let pattern = mask_variable_parts(line);
        if !text.is_empty()
            && !self.is_repeat(actor, 1, &pattern, 2 * MAX_SIMILAR)
            && !self.is_repeat(actor, 2, &text, MAX_IDENTICAL)
        {
            let importance =
                if self.is_startup(&pattern) { Importance::Routine } else { Importance::Essential };
            self.add_line(event, Some(actor), StepKind::Output, text, importance);
        }
    }

    /// How long the fault that the event at `index` injects really lasted.
    fn find_fault_duration_ms(&self, index: usize, injection: Injection) -> u64 {
        let id = injection.action.target;
        let own_target = match injection.action.kind {
            FaultKind::Pause => FaultTarget::Pause(id.actor),
            FaultKind::Partition => FaultTarget::Partition(id.actor),
            _ => FaultTarget::Delay(id),
        };
        let end = self.events[index..]
            .iter()
            .find(|event| matches!(event.kind, EventKind::FaultEnded { target, .. } if target == own_target));
        end.map_or(injection.action.duration_ms, |end| end.elapsed_ms - self.events[index].elapsed_ms)
    }

    fn add_fault(&mut self, index: usize, actor: ActorId, injection: Injection, request: Option<&Request>) {
        let (event, action) = (&self.events[index], injection.action);
        let is_before = action.phase == FaultPhase::BeforeRequest && action.kind != FaultKind::Failover;
        if !is_before
            && let Some(line_index) = self.lines.iter().rposition(|line| {
                line.is_request() && request.is_none_or(|request| request.format_text() == line.step.text)
            })
        {
            self.lines[line_index].importance = Importance::Essential;
            self.startup_lines.retain(|&other| other != line_index);
        }
        let request_text = request.map(Request::format_text).unwrap_or_default();
        let moment = match injection.variant {
            FaultVariant::AfterReply => "after it has acted on the answer".into(),
            FaultVariant::WholePipeline => "before it hears any answer to its pipeline".into(),
            _ if is_before => format!("before {request_text}"),
            _ => "before it hears the answer".to_owned(),
        };
        let duration = format_seconds(self.find_fault_duration_ms(index, injection));
        let text = match action.kind {
            FaultKind::Crash => format!("crash: killed {moment}"),
            FaultKind::Pause => format!("pause: stalls for {duration} {moment}"),
            FaultKind::LostReply => format!("lost-reply: the connection drops {moment}"),
            FaultKind::Partition => format!("partition: cut off for {duration} {moment}"),
            FaultKind::Term => format!("term: gets SIGTERM {moment}"),
            FaultKind::Delay if is_before => format!("delay: {request_text} is {duration} late"),
            FaultKind::Delay => format!("delay: the answer is {duration} late"),
            FaultKind::Failover => {
                let text = "the replica does not receive this write, nor any after it".into();
                self.add_line(event, None, StepKind::Note, text, Importance::Essential);
                return;
            }
        };
        self.add_line(event, Some(actor), StepKind::Fault, text, Importance::Essential);
        self.post_fault_budgets.insert(actor, POST_FAULT_REQUESTS);
    }

    fn add_fault_end(&mut self, event: &Event, target: FaultTarget, is_demotion: bool) {
        let failover_text = if is_demotion {
            "failover: the replica is promoted without those writes, and the old master answers READONLY"
        } else {
            "failover: Redis comes back without those writes, and without its scripts"
        };
        match target {
            FaultTarget::Pause(_) => self.add_note(event, "goes on".into()),
            FaultTarget::Partition(_) => self.add_note(event, "can connect again".into()),
            FaultTarget::Delay(_) => self.add_note(event, "the late message arrives".into()),
            FaultTarget::Failover => {
                self.add_line(event, None, StepKind::Fault, failover_text.into(), Importance::Essential);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_stack_trace_loses_its_frames() {
        let create_trace =
            |depth| format!("Traceback\n{}KeyError: 1\n", "  File a.py\n#1 a.php\n".repeat(depth));
        assert_eq!(remove_stack_frames(create_trace(9).as_bytes()), [&b"Traceback"[..], b"KeyError: 1"]);
        assert_eq!(remove_stack_frames(create_trace(1).as_bytes()).len(), 4);
    }
}
