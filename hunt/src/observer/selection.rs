//! Chooses the lines of a story, leaving out the polling and bookkeeping that are most of any run.

use std::collections::HashSet;

use redouble_sim::report::{EventLog, Step, StepKind};

use crate::pattern::mask_variable_parts;

/// A story with more lines than this leaves out the routine ones too.
const LONG_STORY_LINES: usize = 35;
const MAX_LINES: usize = 3000;
/// How many reads are shown after the last thing that happened.
const MAX_FINAL_READS: usize = 3;
/// In a long story, a gap is announced only if it has more requests than this.
const MIN_ANNOUNCED_GAP: usize = 9;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Importance {
    Repeat,
    /// A read that found nothing, or what a worker also does when it has no work.
    Routine,
    Essential,
}

pub struct Line {
    pub step: Step,
    pub importance: Importance,
    /// Whether it is more than a read.
    pub has_effect: bool,
    pub is_violation: bool,
    pub acquired_locks: Vec<String>,
    pub ended_locks: Vec<String>,
    pub is_expiry: bool,
}

impl Line {
    pub fn is_request(&self) -> bool {
        matches!(self.step.kind, StepKind::Redis | StepKind::Sql | StepKind::Http)
    }
}

/// Appends the chosen `lines` to `log`.
pub fn select_lines(lines: Vec<Line>, log: &mut EventLog, end_ms: u64) {
    let is_long = lines.iter().filter(|line| line.importance > Importance::Repeat).count() > LONG_STORY_LINES;
    let threshold = if is_long { Importance::Essential } else { Importance::Routine };
    let tail_start = lines
        .iter()
        .rposition(|line| line.has_effect && line.importance >= threshold)
        .map_or(0, |last| last + 1);
    let (mut omitted, mut final_reads) = (Vec::new(), HashSet::new());
    for (index, line) in lines.into_iter().enumerate() {
        // The end of a lock is shown whenever its start was.
        let is_open =
            |name: &String| log.lock_intervals.iter().any(|lock| lock.until.is_none() && lock.name == *name);
        let is_important = line.importance >= threshold || line.ended_locks.iter().any(is_open);
        let is_surplus = index >= tail_start
            && line.ended_locks.is_empty()
            && (final_reads.len() >= MAX_FINAL_READS
                || is_important && !final_reads.insert(mask_variable_parts(line.step.text.as_bytes())));
        let is_beyond_limit =
            log.steps.len() >= MAX_LINES && line.step.kind != StepKind::Fault && !line.is_violation;
        if !is_important || is_surplus || is_beyond_limit {
            omitted.extend(line.is_request().then_some(line.step));
            continue;
        }
        match (omitted.len(), omitted.pop()) {
            (1, Some(only)) if !is_long && index < tail_start => log.steps.push(only),
            (count @ 2.., Some(last)) if index < tail_start && (count > MIN_ANNOUNCED_GAP || !is_long) => {
                log.push_step(last.at_ms, None, StepKind::Note, format!("{count} routine requests left out"));
            }
            _ => {}
        }
        omitted.clear();
        append_line(log, line);
    }
    if log.violation_step.is_none() {
        let omissions = if is_long { "; repeats and bookkeeping are left out above" } else { "" };
        log.push_step(
            end_ms,
            None,
            StepKind::Note,
            format!("nothing new happens, and the run ends{omissions}"),
        );
    }
}

fn append_line(log: &mut EventLog, line: Line) {
    let actor = line.step.actor;
    if line.is_violation {
        log.violation_step = Some(log.steps.len());
    }
    log.steps.push(line.step);
    for name in &line.ended_locks {
        log.release_lock(name, line.is_expiry);
    }
    for (actor, name) in
        actor.into_iter().flat_map(|actor| line.acquired_locks.iter().map(move |name| (actor, name)))
    {
        log.acquire_lock(actor, name);
    }
}
