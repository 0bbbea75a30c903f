//! A [`EventLog`] as one self-contained HTML page: time runs down, with a lane for each worker.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::report::text::{escape_control_characters, format_seconds};
use crate::report::{EventLog, LockInterval, Step, StepKind};

/// More lanes than this would be too narrow to read, so the rest share the last one.
const MAX_LANES: usize = 12;
/// Locks that one lane can show side by side.
const MAX_BARS: usize = 6;
const COLOURS: usize = 6;

/// The page. It has no scripts and loads nothing, and all of the log's text is escaped.
pub fn render_timeline(log: &EventLog) -> String {
    let layout = Layout::new(log);
    let verdict = if log.finding.is_empty() { "no rule was broken" } else { &log.finding };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (log.title) ": " (verdict) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { (log.title) ": " span.broken[!log.finding.is_empty()] { (verdict) } }
                p.detail { (log.detail) }
                p.legend {
                    span.key.fault { "fault" }
                    @if log.violation_step.is_some() { a.key.culprit href="#culprit" { "broke the rule" } }
                    @if !log.lock_intervals.is_empty() { span { "A bar runs for as long as a lock is held." } }
                }
                table {
                    thead { (layout.headings()) }
                    tbody { @for (index, step) in log.steps.iter().enumerate() { (layout.row(index, step)) } }
                }
            }
        }
    };
    // Escaping the whole page covers every field. No markup contains a control character but a line break.
    let lines: Vec<String> = page.into_string().lines().map(escape_control_characters).collect();
    lines.join("\n")
}

struct Layout<'a> {
    log: &'a EventLog,
    /// For each column, its tracks. A track's holds are in order and do not overlap.
    tracks: Vec<Vec<Vec<&'a LockInterval>>>,
}

impl<'a> Layout<'a> {
    fn new(log: &'a EventLog) -> Self {
        let mut layout = Self { log, tracks: vec![Vec::new(); log.actors.len().clamp(1, MAX_LANES)] };
        let mut intervals: Vec<&LockInterval> = log.lock_intervals.iter().collect();
        intervals.sort_by_key(|interval| interval.from);
        for interval in intervals {
            let column = layout.column(interval.actor);
            let tracks = &mut layout.tracks[column];
            let ended = |last: &&LockInterval| last.until.is_some_and(|until| until < interval.from);
            match tracks.iter().position(|track| track.last().is_some_and(ended)) {
                Some(free) => tracks[free].push(interval),
                None if tracks.len() < MAX_BARS => tracks.push(vec![interval]),
                None => {}
            }
        }
        layout
    }

    fn column(&self, actor: usize) -> usize {
        actor.min(self.tracks.len() - 1)
    }

    fn is_shared(&self, column: usize) -> bool {
        column == MAX_LANES - 1 && self.log.actors.len() > MAX_LANES
    }

    fn headings(&self) -> Markup {
        html! {
            tr {
                th.time { "time" }
                @for column in 0..self.tracks.len() {
                    th.lane { @if self.is_shared(column) { "others" } @else { (self.log.get_actor_name(Some(column))) } }
                }
                @for gauge in &self.log.gauges { th.gauge { (gauge.name) } }
            }
        }
    }

    fn row(&self, index: usize, step: &Step) -> Markup {
        let is_violation = self.log.violation_step == Some(index);
        // A step of the world goes in the lane whose lock it ends, or else in the first.
        let ends_here = |column: &usize| {
            self.list_intervals(*column, index).any(|(_, interval)| interval.until == Some(index))
        };
        let own =
            step.actor.map(|actor| self.column(actor)).or_else(|| (0..self.tracks.len()).find(ends_here));
        html! {
            tr.culprit[is_violation].world[own.is_none()] id=[is_violation.then_some("culprit")] {
                td.time { (format_seconds(step.at_ms)) }
                @for column in 0..self.tracks.len() {
                    td.lane style={ "--bars:" (self.tracks[column].len()) } {
                        @for (track, interval) in self.list_intervals(column, index) { (bar(interval, track, index)) }
                        @if own.unwrap_or(0) == column { (self.step(step, column)) }
                        @for (_, interval) in self.list_intervals(column, index) { (self.label(interval, index)) }
                    }
                }
                @for gauge in &self.log.gauges {
                    td.gauge.changed[gauge.changes_at(index)] { (gauge.value_after(index)) }
                }
            }
        }
    }

    /// The holds that a column shows at one step, with their tracks.
    fn list_intervals(&self, column: usize, index: usize) -> impl Iterator<Item = (usize, &'a LockInterval)> {
        self.tracks[column].iter().enumerate().filter_map(move |(number, track)| {
            let interval = *track[..track.partition_point(|interval| interval.from <= index)].last()?;
            interval.until.is_none_or(|until| index <= until).then_some((number, interval))
        })
    }

    fn step(&self, step: &Step, column: usize) -> Markup {
        let class = match step.kind {
            StepKind::Redis => "redis",
            StepKind::Sql => "sql",
            StepKind::Http => "http",
            StepKind::Fault => "fault",
            StepKind::Output => "output",
            StepKind::Note => "note",
        };
        html! {
            span.step.(class) {
                @if self.is_shared(column) { b { (self.log.get_actor_name(step.actor)) ": " } }
                (escape_control_characters(&step.text))
                @if let Some(reply) = &step.reply { " " span.reply { "→ " (escape_control_characters(reply)) } }
                @if step.conflict { " " span.conflict { "conflict" } }
            }
        }
    }

    fn label(&self, interval: &LockInterval, index: usize) -> Markup {
        let end =
            interval.until.and_then(|until| self.log.steps.get(until)).map(|step| format_seconds(step.at_ms));
        html! {
            @if interval.from == index {
                span.label.(colour(interval)) {
                    "holds " (escape_control_characters(&interval.name))
                    @match end {
                        Some(end) if interval.expired => { " until it runs out at " (end) }
                        Some(end) => { " until " (end) }
                        None => " to the end",
                    }
                }
            }
        }
    }
}

fn bar(interval: &LockInterval, track: usize, index: usize) -> Markup {
    let last = interval.until == Some(index);
    html! {
        span.bar.(colour(interval)).first[interval.from == index].last[last].expired[last && interval.expired]
            style={ "--track:" (track) } title=(escape_control_characters(&interval.name)) {}
    }
}

/// The same lock has the same colour in every lane.
fn colour(interval: &LockInterval) -> String {
    format!("c{}", interval.name.bytes().map(usize::from).sum::<usize>() % COLOURS)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::event_log::tests::build_sample_log;

    #[test]
    fn shows_locks_gauges_and_the_violation_step_with_text_escaped() {
        let page = render_timeline(&build_sample_log());
        for expected in ["holds &lt;lock&gt; until it runs out at 5.003s", "id=\"culprit\"", "changed\">40<"]
        {
            assert!(page.contains(expected), "{expected} is missing from {page}");
        }
        assert_eq!(page.matches("class=\"bar ").count(), 2);
        assert!(!page.contains("<lock>"));
    }

    #[test]
    fn control_characters_are_escaped_in_every_field() {
        let (mut log, text) = (build_sample_log(), "a\x1b[31m\0\rb");
        for field in
            [&mut log.title, &mut log.finding, &mut log.detail, &mut log.actors[0], &mut log.gauges[0].name]
        {
            *field = text.into();
        }
        let page = render_timeline(&log);
        assert!(!page.contains(|character: char| character.is_control() && character != '\n'));
        assert_eq!(page.matches(r"a\u{1b}[31m\u{0}\rb").count(), 7);
    }

    #[test]
    fn a_conflict_is_marked_in_the_page_and_in_the_text() {
        let mut log = build_sample_log();
        assert!(
            !render_timeline(&log).contains("class=\"conflict\"") && !log.to_string().contains("[conflict]")
        );
        log.steps[0].conflict = true;
        assert!(
            render_timeline(&log).contains("class=\"conflict\"")
                && log.to_string().contains("OK  [conflict]")
        );
    }

    #[test]
    fn indexes_out_of_range_do_no_harm() {
        let mut log = build_sample_log();
        log.actors.clear();
        log.lock_intervals.push(LockInterval {
            actor: 99,
            name: "far".into(),
            from: 1,
            until: Some(99),
            expired: false,
        });
        assert!(render_timeline(&log).contains("holds far to the end"));
    }
}
