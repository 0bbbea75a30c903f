//! The model's rules and referees as a part of a state.

use std::hash::Hasher;

use super::history::Node;
use super::space::{Explorer, Space, cached};
use super::state::State;
use super::store::Id;
use crate::model::{Event, MonitorSet, Observations, Scene, query};
use crate::runtime::{Operation, Payload, Transcript};
use crate::sql::Change;

pub(super) struct MonitorPart {
    monitors: MonitorSet,
    pub hash: u64,
    /// The kinds of finding if the run ended in this state.
    pub pending_kinds: Vec<&'static str>,
}

#[derive(Clone, Copy)]
pub(super) struct MonitorEffect {
    part: Id<MonitorPart>,
    violated_kinds: u64,
}

/// An [`Event`], by the ids of its parts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum InternedEvent {
    /// The job, the note or the command of this node.
    At(Id<Node>),
    JobEnded(Id<Node>),
    Committed {
        node: Id<Node>,
        commit: Id<Vec<Change>>,
    },
    Expired,
    Failover,
    Rest,
}

impl Space<'_> {
    pub fn intern_monitors(&self, monitors: MonitorSet) -> Id<MonitorPart> {
        let mut key = Transcript::default();
        monitors.write_state(&mut key);
        self.monitors.intern(&key.0, || {
            let pending_kinds = monitors.list_liveness_violations().map(|violation| violation.kind).collect();
            (MonitorPart { monitors, hash: key.finish(), pending_kinds }, 3 * key.0.len())
        })
    }

    /// Returns the effect, and whether a monitor read Redis or the database.
    fn compute_monitor_effect(&self, state: &State, event: InternedEvent) -> (MonitorEffect, bool) {
        let mut monitors = self.monitors[state.shared.monitors].monitors.clone();
        let (mut observations, mut loaded_engine) = (Observations::default(), None);
        let redis = &mut |args: &[&[u8]]| {
            let engine = loaded_engine.get_or_insert_with(|| self.load_redis(state.shared.redis));
            engine.enable_access_log();
            let reply = query(engine, self.model.observer, args);
            self.analyze_command(args);
            self.analyze_access_log(engine);
            reply
        };
        let database = &self.databases[state.shared.database].database;
        let mut observe = |event: Event| {
            monitors.observe(event, &mut Scene { now: 0, database, redis, observations: &mut observations })
        };
        match event {
            InternedEvent::At(node) => {
                let Node { operation, payload, job, .. } = self.nodes[node];
                match (operation, &self.payloads[payload]) {
                    (_, Payload::Command(command)) => {
                        command.with_args(|command| observe(Event::Wrote { job, command }))
                    }
                    (Operation::Job(id), _) => observe(Event::JobBegan(id)),
                    (Operation::Note(name, value) | Operation::Service(name, value), _) => {
                        observe(Event::Note(name, value))
                    }
                    _ => unreachable!("{operation:?} is not an event"),
                }
            }
            InternedEvent::JobEnded(node) => observe(Event::JobEnded(self.nodes[node].job.unwrap_or(0))),
            InternedEvent::Committed { node, commit } => {
                observe(Event::Committed { job: self.nodes[node].job, changes: &self.commits[commit] });
            }
            InternedEvent::Expired => observe(Event::Expired),
            InternedEvent::Failover => observe(Event::Failover),
            InternedEvent::Rest => observe(Event::Rest),
        }
        if observations.has_read_clock.get() || observations.has_read_note_times {
            self.report_needs_clock("a rule that reads the time");
        }
        if !observations.reached_states.is_empty() {
            self.reached_states
                .lock()
                .expect("no thread panics with the lock")
                .extend(&observations.reached_states);
        }
        let kinds = observations.violations.iter().map(|violation| self.get_kind_bit(violation.kind));
        let violated_kinds = kinds.fold(0, |all, kind| all | kind);
        (MonitorEffect { part: self.intern_monitors(monitors), violated_kinds }, observations.has_read_data)
    }
}

impl Explorer<'_> {
    #[inline]
    pub fn notify_monitors(&mut self, state: &mut State, event: InternedEvent) {
        let (part, data) = (state.shared.monitors, Some((state.shared.redis, state.shared.database)));
        let independent_effect = cached!(
            self.monitors[(part, event, None)] = {
                let (effect, has_read_data) = self.space.compute_monitor_effect(state, event);
                (!has_read_data).then_some(effect)
            }
        );
        let effect = independent_effect.or_else(|| {
            cached!(
                self.monitors[(part, event, data)] = Some(self.space.compute_monitor_effect(state, event).0)
            )
        });
        let effect = effect.expect("an effect that includes the data is always known");
        state.shared.monitors = effect.part;
        self.violated_kinds |= effect.violated_kinds;
    }
}
