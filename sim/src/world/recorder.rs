//! Records a run's steps for its trace, and builds its [`EventLog`] without the idle polling.

use redouble_server::inspect::{Lease, Term};

use super::{Action, ProcessId, RequestState, Step, Target, Task, World};
use crate::model::{EPOCH, MonitorSet, Observations};
use crate::report::text::{format_command, format_excerpt, format_seconds};
use crate::report::{self, EventLog, StepKind};
use crate::runtime::{Operation, Payload, Response, Server, Value};

/// Beyond this many lines, locks and gauges are no longer tracked.
const MAX_DETAILED_LINES: usize = 5000;

/// A run with this many steps is saved as its schedule, and its story keeps only the end.
pub(crate) const MAX_RECORDED_STEPS: usize = 100_000;

#[derive(Clone)]
struct Line {
    step: report::Step,
    /// The iteration that it belongs to, or `None` if it is always shown.
    iteration: Option<usize>,
    acquired_leases: Vec<String>,
    /// Each with whether it expired.
    ended_leases: Vec<(String, bool)>,
    gauges: Vec<(String, i64)>,
}

#[derive(Clone, Copy, Default)]
struct ProcessLog {
    iteration: Option<usize>,
    /// The line of its command that has no reply yet.
    pending_command_line: Option<usize>,
}

#[derive(Clone)]
pub(crate) struct Recorder {
    /// Each step, with the text of its target request.
    pub steps: Vec<(Step, String)>,
    lines: Vec<Line>,
    dropped_line_count: usize,
    /// For each iteration, whether it had an effect. The others are not shown.
    is_significant: Vec<bool>,
    processes: Vec<ProcessLog>,
    leases: Vec<(Lease, Term)>,
    initial_gauges: Vec<(String, i64)>,
    /// For each violation, the number of lines when it was found.
    violation_line_counts: Vec<usize>,
}

impl Recorder {
    pub fn new<T>(world: &World<T>) -> Self {
        Self {
            steps: Vec::new(),
            lines: Vec::new(),
            dropped_line_count: 0,
            is_significant: Vec::new(),
            processes: Vec::new(),
            leases: world.engine.leases(),
            initial_gauges: world.monitors.gauges().collect(),
            violation_line_counts: Vec::new(),
        }
    }

    fn get_process_log(&mut self, process: ProcessId) -> &mut ProcessLog {
        self.processes.resize(self.processes.len().max(process.0 + 1), ProcessLog::default());
        &mut self.processes[process.0]
    }

    fn mark_iteration(&mut self, process: ProcessId, is_significant: bool) -> usize {
        let next_iteration = self.is_significant.len();
        let iteration = *self.get_process_log(process).iteration.get_or_insert(next_iteration);
        self.is_significant.resize(next_iteration.max(iteration + 1), false);
        self.is_significant[iteration] |= is_significant;
        iteration
    }

    fn push_line(
        &mut self,
        at_ms: u64,
        actor: Option<usize>,
        iteration: Option<usize>,
        kind: StepKind,
        text: String,
    ) {
        let step = report::Step { at_ms, actor, kind, text, reply: None, conflict: false };
        let (acquired_leases, ended_leases, gauges) = Default::default();
        self.lines.push(Line { step, iteration, acquired_leases, ended_leases, gauges });
    }

    /// Drops idle iterations, and then all but the latest lines.
    fn truncate(&mut self) {
        self.lines.retain(|line| line.iteration.is_none_or(|iteration| self.is_significant[iteration]));
        self.dropped_line_count +=
            self.lines.drain(..self.lines.len().saturating_sub(MAX_DETAILED_LINES)).count();
        self.processes.iter_mut().for_each(|process| process.pending_command_line = None);
        self.violation_line_counts.fill(self.lines.len());
    }

    fn is_shown(&self, line: &Line) -> bool {
        line.iteration.is_none_or(|iteration| self.is_significant[iteration])
    }

    pub fn record_observations(&mut self, monitors: &MonitorSet, observations: &Observations) {
        self.violation_line_counts.resize(observations.violations.len(), self.lines.len());
        if self.lines.len() < MAX_DETAILED_LINES
            && let Some(index) = self.lines.iter().rposition(|line| self.is_shown(line))
        {
            self.lines[index].gauges = monitors.gauges().collect();
        }
    }
}

impl<T: Task> World<'_, T> {
    pub fn format_request(&self, target: Target) -> String {
        let Some(request) = self.find_request(target) else { return "nothing".into() };
        match (request.operation, &request.payload) {
            (_, Payload::Command(command)) => command.with_args(|args| match args {
                [name, digest, rest @ ..] if name.eq_ignore_ascii_case(b"EVALSHA") => {
                    format_command(&[&[*name, &digest[..digest.len().min(6)]], rest].concat())
                }
                _ => format_command(args),
            }),
            (_, Payload::Statement(statement)) => statement.to_string(),
            (Operation::Service(name, value), _) => format!("call {name} {value}"),
            (Operation::Note(name, value), _) => format!("note {name} {value}"),
            (Operation::Wake | Operation::Sleep { .. }, _) => "wake".into(),
            (Operation::Start { .. }, _) => "start".into(),
            (Operation::Random(bound), _) => format!("draw below {bound}"),
            (Operation::Fork, _) => "fork".into(),
            (Operation::WaitForChildren(_), _) => "wait for children".into(),
            _ => "nothing".into(),
        }
    }

    #[inline]
    pub(super) fn record_line(
        &mut self,
        process: Option<ProcessId>,
        kind: StepKind,
        text: impl FnOnce() -> String,
    ) {
        self.record_optional_line(process, kind, true, text);
    }

    /// Adds a line that is shown if it, or another line of its iteration, `is_significant`.
    #[inline]
    pub(super) fn record_optional_line(
        &mut self,
        process: Option<ProcessId>,
        kind: StepKind,
        is_significant: bool,
        text: impl FnOnce() -> String,
    ) {
        if let Some(recorder) = &mut self.recorder {
            let owner = process.and_then(|process| self.processes[process].owner);
            let iteration =
                process.map(|process| recorder.mark_iteration(process, is_significant || owner.is_some()));
            recorder.push_line(self.now, owner.or(process).map(|process| process.0), iteration, kind, text());
        }
    }

    pub(super) fn record_step(&mut self, target: Target, action: Action) {
        let step = (Step { time_ms: self.now, target, action }, self.format_request(target));
        match &mut self.recorder {
            Some(recorder) if recorder.steps.len() < MAX_RECORDED_STEPS => recorder.steps.push(step),
            Some(recorder) if recorder.lines.len() > 2 * MAX_DETAILED_LINES => recorder.truncate(),
            _ => {}
        }
    }

    #[inline(never)]
    pub(super) fn record_request(
        &mut self,
        process: ProcessId,
        server: Server,
        mut text: String,
        has_written: bool,
    ) {
        if self.processes[process].owner.is_some() {
            text += " (late, on the old connection)";
        }
        let kind = if server == Server::Redis { StepKind::Redis } else { StepKind::Sql };
        self.record_optional_line(Some(process), kind, has_written, || text);
        if let (Some(recorder), Server::Redis) = (&mut self.recorder, server) {
            recorder.get_process_log(process).pending_command_line = Some(recorder.lines.len() - 1);
            self.record_lease_changes(Some(process));
        }
    }

    /// A statement's response is recorded directly after its request.
    #[inline]
    pub(super) fn record_response(&mut self, target: Target, response: &Response) {
        let Some(recorder) = &mut self.recorder else { return };
        let (line, reply) =
            match (&self.processes[target.process].requests[target.request_index].payload, response) {
                (Payload::Statement(statement), Response::Sql(rows)) => {
                    (recorder.lines.len().checked_sub(1), rows.text(statement))
                }
                (Payload::Statement(_), _) => {
                    (recorder.lines.len().checked_sub(1), format_response(response))
                }
                _ => (
                    recorder.get_process_log(target.process).pending_command_line.take(),
                    format_response(response),
                ),
            };
        let Some(step) = line.map(|line| &mut recorder.lines[line].step) else { return };
        if step.at_ms == self.now {
            step.reply = Some(reply);
            return;
        }
        // A command that blocked is shown when it is answered, after whatever it waited for.
        let (kind, text) = (step.kind, std::mem::take(&mut step.text));
        let has_received = !matches!(response, Response::Redis(Value::Null));
        self.record_optional_line(Some(target.process), kind, has_received, || text);
        if let Some(line) = self.recorder.as_mut().and_then(|recorder| recorder.lines.last_mut()) {
            line.step.reply = Some(reply);
        }
        self.record_lease_changes(Some(target.process));
    }

    #[inline]
    pub(super) fn record_job_start(&mut self, process: ProcessId) {
        if let Some(recorder) = &mut self.recorder {
            recorder.mark_iteration(process, true);
        }
    }

    pub(super) fn record_fork(&mut self, parent: ProcessId, child: ProcessId) {
        let slot = self.processes[child].slot;
        self.record_line(Some(parent), StepKind::Note, || format!("starts {}", slot.name));
        self.record_job_start(child);
    }

    #[inline]
    pub(super) fn record_iteration_end(&mut self, process: ProcessId) {
        if let Some(recorder) = &mut self.recorder {
            *recorder.get_process_log(process) = ProcessLog::default();
        }
    }

    pub(super) fn record_failover(&mut self) {
        self.compare_leases(LeaseChange::Failover);
    }

    /// Records the leases that began or ended through a command of `process`, or else through the clock.
    #[inline]
    pub(super) fn record_lease_changes(&mut self, process: Option<ProcessId>) {
        let is_detailed = |recorder: &Recorder| {
            recorder.lines.len() < MAX_DETAILED_LINES && recorder.steps.len() < MAX_RECORDED_STEPS
        };
        if self.recorder.as_deref().is_some_and(is_detailed) {
            self.compare_leases(if process.is_some() { LeaseChange::Command } else { LeaseChange::Clock });
        }
    }

    fn compare_leases(&mut self, cause: LeaseChange) {
        let Some(recorder) = &mut self.recorder else { return };
        self.engine.place_clock(EPOCH + self.now);
        let leases = self.engine.leases();
        let previous_leases = std::mem::replace(&mut recorder.leases, leases.clone());
        for (lease, term) in previous_leases.iter().filter(|previous| !leases.contains(previous)) {
            if let (LeaseChange::Clock, Term::Until(deadline_ms)) = (cause, *term) {
                let last_line_ms = recorder.lines.last().map_or(0, |line| line.step.at_ms);
                let at_ms = deadline_ms.saturating_sub(EPOCH).max(last_line_ms).min(self.now);
                recorder.push_line(at_ms, None, None, StepKind::Note, format!("{lease} runs out"));
            }
            if let Some(line) = recorder.lines.last_mut() {
                line.ended_leases.push((lease.to_string(), cause == LeaseChange::Clock));
            }
        }
        for acquired in leases.iter().filter(|lease| !previous_leases.contains(lease)) {
            // An entry that a command delivers to a blocked reader belongs to that reader, and is shown with its reply.
            let mut readers = self.processes.0.iter().filter(|process| {
                process.requests.iter().any(|request| matches!(request.state, RequestState::Unblocked))
            });
            let is_for_reader = matches!(acquired.1, Term::Since(_))
                && readers.any(|reader| !self.engine.output(reader.redis.client).starts_with(b"*-1"));
            match recorder.lines.last_mut() {
                Some(line) if cause == LeaseChange::Command && !is_for_reader => {
                    line.acquired_leases.push(acquired.0.to_string());
                }
                _ if cause == LeaseChange::Failover => {}
                _ => recorder.leases.retain(|lease| lease != acquired),
            }
        }
    }

    /// The run up to the violation of this kind, or all of it if there was none.
    pub fn build_story(&self, kind: &str) -> EventLog {
        let mut story = EventLog { title: self.model.name.clone(), ..EventLog::default() };
        let Some(recorder) = &self.recorder else { return story };
        let violation_index =
            self.observations.violations.iter().position(|violation| violation.kind == kind);
        let line_count = violation_index.and_then(|index| recorder.violation_line_counts.get(index).copied());
        let lines = recorder.lines.iter().take(line_count.unwrap_or(usize::MAX));
        let lines: Vec<&Line> =
            lines.filter(|line| !line.step.text.is_empty() && recorder.is_shown(line)).collect();
        for (index, process) in self.processes.0.iter().enumerate() {
            if lines.iter().any(|line| line.step.actor == Some(index)) {
                story.intern_actor(&process.slot.name);
            }
        }
        if recorder.dropped_line_count > 0 {
            let text = format!("{} earlier steps are left out", recorder.dropped_line_count);
            story.push_step(0, None, StepKind::Note, text);
        } else {
            recorder.initial_gauges.iter().for_each(|(name, value)| story.record_gauge(name, *value));
        }
        for line in lines {
            let actor = line.step.actor.map(|index| story.intern_actor(&self.processes.0[index].slot.name));
            story.steps.push(report::Step { actor, ..line.step.clone() });
            line.ended_leases
                .iter()
                .for_each(|(name, has_expired)| _ = story.release_lock(name, *has_expired));
            line.acquired_leases.iter().for_each(|name| story.acquire_lock(actor.unwrap_or(0), name));
            line.gauges.iter().for_each(|(name, value)| story.record_gauge(name, *value));
        }
        if let Some(violation) = violation_index.map(|index| &self.observations.violations[index]) {
            let idle_ms = self.now - story.steps.last().map_or(0, |step| step.at_ms);
            if line_count.is_none() && idle_ms >= 1000 {
                let text = format!("nothing more happens for {}", format_seconds(idle_ms));
                story.push_step(self.now, None, StepKind::Note, text);
            }
            story.finding = violation.kind.to_owned();
            story.detail = violation.detail.clone();
            story.violation_step = story.steps.len().checked_sub(1);
        }
        story
    }
}

#[derive(Clone, Copy, PartialEq)]
enum LeaseChange {
    Command,
    Clock,
    Failover,
}

fn format_response(response: &Response) -> String {
    match response {
        Response::Redis(value) => format_excerpt(value.to_string().as_bytes(), 72),
        Response::Failed(error) => format_excerpt(error.to_string().as_bytes(), 72),
        _ => String::new(),
    }
}
