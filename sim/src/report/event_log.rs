//! What happened in one run, in a form that a person can read. The simulator and `hunt` both write it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::text::{escape_control_characters, format_seconds};

/// One run, step by step. `Display` formats it for a terminal, and [`super::render_timeline`] as HTML.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventLog {
    /// The design or plan that ran.
    pub title: String,
    /// The kind of finding, such as `double-spend`. Empty if the run broke no rule.
    pub finding: String,
    /// What was wrong, in a sentence or a few lines.
    pub detail: String,
    /// The names of the workers, indexed by [`Step::actor`].
    #[serde(rename = "lanes")]
    pub actors: Vec<String>,
    /// Everything that happened, in order.
    pub steps: Vec<Step>,
    /// Who held which lock.
    #[serde(rename = "holds")]
    pub lock_intervals: Vec<LockInterval>,
    /// Numbers to watch beside the steps, such as balances and stock.
    pub gauges: Vec<Gauge>,
    /// The index of the step that broke the rule.
    #[serde(rename = "culprit")]
    pub violation_step: Option<usize>,
}

/// One line of a [`EventLog`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// Milliseconds since the run began.
    pub at_ms: u64,
    /// Who took the step, or `None` for the world: the clock, a failover, an expiry.
    #[serde(rename = "lane")]
    pub actor: Option<usize>,
    /// What sort of step it is.
    pub kind: StepKind,
    /// The request, or a description of what happened.
    pub text: String,
    /// The answer to a request.
    pub reply: Option<String>,
    /// Whether it is a write that conflicts with another actor's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub conflict: bool,
}

/// What sort of thing a [`Step`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StepKind {
    /// A Redis command.
    Redis,
    /// A request to the database.
    Sql,
    /// An HTTP request.
    Http,
    /// An injected fault.
    Fault,
    /// Something that a worker printed.
    Output,
    /// Anything else, such as a restart or an expiry.
    Note,
}

/// A time during which one worker held a lock or a lease.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LockInterval {
    /// The holder.
    #[serde(rename = "lane")]
    pub actor: usize,
    /// The key or row.
    pub name: String,
    /// The index of the step that took it.
    pub from: usize,
    /// The index of the step at which it ended, or `None` if it was still held when the run ended.
    pub until: Option<usize>,
    /// Whether it expired, as opposed to being released.
    pub expired: bool,
}

/// A number that changes during a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gauge {
    /// What it measures, such as `balance of user 1`.
    pub name: String,
    /// Its value before the first step.
    pub initial: i64,
    /// Each new value with the index of the step that caused it, in order.
    pub changes: Vec<(usize, i64)>,
}

impl EventLog {
    /// The index of the actor with this name, which is added if it is new.
    pub fn intern_actor(&mut self, name: &str) -> usize {
        self.actors.iter().position(|actor| actor == name).unwrap_or_else(|| {
            self.actors.push(name.to_owned());
            self.actors.len() - 1
        })
    }

    /// Adds a step with no reply yet, and returns its index.
    pub fn push_step(
        &mut self,
        at_ms: u64,
        actor: Option<usize>,
        kind: StepKind,
        text: impl Into<String>,
    ) -> usize {
        self.steps.push(Step { at_ms, actor, kind, text: text.into(), reply: None, conflict: false });
        self.steps.len() - 1
    }

    /// Records that `actor` took the lock `name` in the latest step.
    pub fn acquire_lock(&mut self, actor: usize, name: &str) {
        let from = self.get_last_step_index();
        self.lock_intervals.push(LockInterval {
            actor,
            name: name.to_owned(),
            from,
            until: None,
            expired: false,
        });
    }

    /// Records that the lock `name` ended in the latest step. Returns the actor that held it, if any did.
    pub fn release_lock(&mut self, name: &str, expired: bool) -> Option<usize> {
        let until = Some(self.get_last_step_index());
        let interval = self
            .lock_intervals
            .iter_mut()
            .rfind(|interval| interval.until.is_none() && interval.name == name)?;
        (interval.until, interval.expired) = (until, expired);
        Some(interval.actor)
    }

    /// Records a gauge's value after the latest step. The first value given for a name is its initial one.
    pub fn record_gauge(&mut self, name: &str, value: i64) {
        let step = self.get_last_step_index();
        match self.gauges.iter_mut().find(|gauge| gauge.name == name) {
            None => self.gauges.push(Gauge { name: name.to_owned(), initial: value, changes: Vec::new() }),
            Some(gauge) if gauge.value_after(step) != value => gauge.changes.push((step, value)),
            Some(_) => {}
        }
    }

    /// How many steps are of this kind.
    pub fn count_steps(&self, kind: StepKind) -> usize {
        self.steps.iter().filter(|step| step.kind == kind).count()
    }

    /// How many steps are requests or faults. Notes and output only comment on those.
    pub fn count_actions(&self) -> usize {
        self.count_steps(StepKind::Redis)
            + self.count_steps(StepKind::Sql)
            + self.count_steps(StepKind::Http)
            + self.count_steps(StepKind::Fault)
    }

    fn get_last_step_index(&self) -> usize {
        self.steps.len().saturating_sub(1)
    }

    pub(crate) fn get_actor_name(&self, actor: Option<usize>) -> &str {
        actor.and_then(|actor| self.actors.get(actor)).map_or("", String::as_str)
    }
}

impl Gauge {
    pub(crate) fn value_after(&self, step: usize) -> i64 {
        let applied = self.changes.partition_point(|&(index, _)| index <= step);
        self.changes[..applied].last().map_or(self.initial, |&(_, value)| value)
    }

    pub(crate) fn changes_at(&self, step: usize) -> bool {
        self.changes.binary_search_by_key(&step, |&(index, _)| index).is_ok()
    }
}

impl fmt::Display for EventLog {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let name_width = self.actors.iter().map(|actor| actor.chars().count()).max().unwrap_or(0).min(24);
        let time_width = self.steps.last().map_or(0, |step| format_seconds(step.at_ms).len());
        for (index, step) in self.steps.iter().enumerate() {
            let pointer = if self.violation_step == Some(index) { ">>" } else { "  " };
            let (time, actor) =
                (format_seconds(step.at_ms), escape_control_characters(self.get_actor_name(step.actor)));
            let mark = match step.kind {
                StepKind::Fault => "!! ",
                StepKind::Output => "| ",
                StepKind::Note => "-- ",
                StepKind::Redis | StepKind::Sql | StepKind::Http => "",
            };
            write!(
                out,
                "{pointer} {time:>time_width$}  {actor:name_width$}  {mark}{}",
                escape_control_characters(&step.text)
            )?;
            if let Some(reply) = &step.reply {
                write!(out, " -> {}", escape_control_characters(reply))?;
            }
            if step.conflict {
                write!(out, "  [conflict]")?;
            }
            for gauge in self.gauges.iter().filter(|gauge| gauge.changes_at(index)) {
                write!(out, "  [{} = {}]", escape_control_characters(&gauge.name), gauge.value_after(index))?;
            }
            writeln!(out)?;
        }
        if self.finding.is_empty() {
            return writeln!(out, "No rule was broken.");
        }
        let detail: Vec<String> = self.detail.lines().map(escape_control_characters).collect();
        writeln!(out, "{}: {}", escape_control_characters(&self.finding), detail.join("\n    "))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn build_sample_log() -> EventLog {
        let mut log =
            EventLog { finding: "double-spend".into(), detail: "paid once".into(), ..EventLog::default() };
        let worker = log.intern_actor("worker 0");
        log.record_gauge("balance", 100);
        let set = log.push_step(3, Some(worker), StepKind::Redis, "SET <lock>\x1b[2J");
        log.steps[set].reply = Some("OK".into());
        log.acquire_lock(worker, "<lock>");
        log.push_step(5003, None, StepKind::Note, "the lock ran out");
        assert_eq!(log.release_lock("<lock>", true), Some(worker));
        log.violation_step = Some(log.push_step(6000, Some(worker), StepKind::Sql, "COMMIT"));
        log.record_gauge("balance", 40);
        log
    }

    #[test]
    fn formats_steps_gauges_and_the_violation_step() {
        let text = build_sample_log().to_string();
        let expected = [
            r"   0.003s  worker 0  SET <lock>\u{1b}[2J -> OK",
            "   5.003s            -- the lock ran out",
            ">> 6.000s  worker 0  COMMIT  [balance = 40]",
            "double-spend: paid once",
        ];
        assert_eq!(text.lines().collect::<Vec<_>>(), expected);
    }
}
