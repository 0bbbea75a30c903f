//! The world's own record of what happened, and the rules that are judged from it.

use std::cell::Cell;
use std::hash::Hash;

use redouble_server::{ClientId, Engine};

use crate::runtime::{Arg, Command, Transcript, Value};
use crate::search::RunStatistics;
use crate::sql::{Change, Database};

/// Something that happened in the world.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// A worker began the job with this id.
    JobBegan(u64),
    /// A worker got to the end of the job with this id.
    JobEnded(u64),
    /// A worker called [`Io::note`](crate::Io::note), or its request to an external service took effect.
    Note(&'static str, i64),
    /// A Redis command or script changed data.
    Wrote {
        /// The job that the worker was in.
        job: Option<u64>,
        /// The command, name first.
        command: &'a [&'a [u8]],
    },
    /// A transaction committed writes.
    Committed {
        /// The job that the worker was in.
        job: Option<u64>,
        /// The rows that it wrote.
        changes: &'a [Change],
    },
    /// A key, or a field of a hash, expired.
    Expired,
    /// Redis went back to an earlier state.
    Failover,
    /// No live worker is inside a job any more.
    Rest,
}

/// A broken rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// The rule's name, such as `double-spend`.
    pub kind: &'static str,
    /// What was wrong.
    pub detail: String,
}

/// Keeps a record of events, and judges rules from it. [`Model::invariant`](crate::Model::invariant) is a
/// shorter way for simple rules.
///
/// A proof takes two records with the same `Hash` as the same, so the hash must cover all that a verdict can
/// depend on, and should leave out times and statistics.
pub trait Referee: Clone + Hash + Send + Sync + 'static {
    /// Records an event, and reports to `scene` any rule that is now broken.
    fn observe(&mut self, event: Event, scene: &mut Scene);

    /// Whether some work still has to be done. It is a violation if a run ends while some has.
    fn has_pending_work(&self) -> bool {
        false
    }

    /// The finding for a run that ends while work [is pending](Self::has_pending_work).
    fn get_liveness_violation(&self) -> Violation {
        Violation { kind: "unfinished", detail: "the run ended with work still to be done".into() }
    }

    /// Names and values to show beside a story's steps.
    fn gauges(&self) -> Vec<(String, i64)> {
        Vec::new()
    }

    /// Adds the run's statistics to a search's counts.
    fn measure(&self, _statistics: &mut RunStatistics) {}
}

/// What a [`Referee`] can read and report when an event happens.
pub struct Scene<'a> {
    pub(crate) now: u64,
    pub(crate) database: &'a Database,
    pub(crate) redis: &'a mut dyn FnMut(&[&[u8]]) -> Value,
    pub(crate) observations: &'a mut Observations,
}

/// What the referees have reported and read.
#[derive(Clone, Debug, Default)]
pub(crate) struct Observations {
    pub violations: Vec<Violation>,
    pub has_progressed: bool,
    /// Whether one read Redis or the database, and not only the event.
    pub has_read_data: bool,
    /// Whether a rule or a statement depended on the time.
    pub has_read_clock: Cell<bool>,
    pub has_read_note_times: bool,
    /// Whether notes get the time 0, so that a proof can merge states.
    pub omits_note_times: bool,
    pub reached_states: Vec<&'static str>,
}

impl Observations {
    pub fn add_violation(&mut self, kind: &'static str, detail: impl FnOnce() -> String) {
        if self.violations.iter().all(|known| known.kind != kind) {
            self.violations.push(Violation { kind, detail: detail() });
        }
    }
}

impl Scene<'_> {
    /// Milliseconds since the run began. A proof of a rule that reads this needs concrete times.
    pub fn elapsed(&self) -> u64 {
        self.observations.has_read_clock.set(true);
        self.now
    }

    /// Like [`Self::elapsed`], for a statistic on which no rule depends. In a proof it can be 0.
    pub fn elapsed_for_statistics(&self) -> u64 {
        self.now
    }

    /// Reports a state that [`Model::require_reached`](crate::Model::require_reached) names.
    pub fn mark_reached(&mut self, name: &'static str) {
        if !self.observations.reached_states.contains(&name) {
            self.observations.reached_states.push(name);
        }
    }

    /// Sends Redis a command that only reads. No worker notices it.
    pub fn redis(&mut self, command: &[&dyn Arg]) -> Value {
        self.observations.has_read_data = true;
        Command::of(command).with_args(&mut *self.redis)
    }

    /// The database, whose committed rows can be read.
    pub fn database(&mut self) -> &Database {
        self.observations.has_read_data = true;
        self.database
    }

    /// Reports a broken rule. Only the first report of each kind in a run is kept.
    pub fn violated(&mut self, kind: &'static str, detail: impl FnOnce() -> String) {
        self.observations.add_violation(kind, detail);
    }

    /// Reports that some work was finished, so the run is not stuck.
    pub fn progress(&mut self) {
        self.observations.has_progressed = true;
    }
}

/// Runs a command for the simulator itself.
pub(crate) fn query(engine: &mut Engine, client: ClientId, args: &[&[u8]]) -> Value {
    engine.execute(client, args);
    engine.give_up(client);
    let reply = Value::decode(engine.output(client)).map_or(Value::Null, |(value, _)| value);
    engine.output(client).clear();
    reply
}

/// [`Referee`], as a trait object.
trait AnyReferee: Send + Sync {
    fn observe(&mut self, event: Event, scene: &mut Scene);
    fn has_pending_work(&self) -> bool;
    fn get_liveness_violation(&self) -> Violation;
    fn gauges(&self) -> Vec<(String, i64)>;
    fn measure(&self, statistics: &mut RunStatistics);
    fn write_state(&self, out: &mut Transcript);
    fn clone_boxed(&self) -> Box<dyn AnyReferee>;
}

impl<R: Referee> AnyReferee for R {
    fn observe(&mut self, event: Event, scene: &mut Scene) {
        Referee::observe(self, event, scene);
    }

    fn has_pending_work(&self) -> bool {
        Referee::has_pending_work(self)
    }

    fn get_liveness_violation(&self) -> Violation {
        Referee::get_liveness_violation(self)
    }

    fn gauges(&self) -> Vec<(String, i64)> {
        Referee::gauges(self)
    }

    fn measure(&self, statistics: &mut RunStatistics) {
        Referee::measure(self, statistics);
    }

    fn write_state(&self, out: &mut Transcript) {
        self.hash(out);
    }

    fn clone_boxed(&self) -> Box<dyn AnyReferee> {
        Box::new(self.clone())
    }
}

/// All the referees of a model.
#[derive(Default)]
pub(crate) struct MonitorSet(Vec<Box<dyn AnyReferee>>);

impl Clone for MonitorSet {
    fn clone(&self) -> Self {
        Self(self.0.iter().map(|referee| referee.clone_boxed()).collect())
    }
}

impl MonitorSet {
    pub fn add(&mut self, referee: impl Referee) {
        self.0.push(Box::new(referee));
    }

    #[inline]
    pub fn observe(&mut self, event: Event, scene: &mut Scene) {
        self.0.iter_mut().for_each(|referee| referee.observe(event, scene));
    }

    pub fn has_pending_work(&self) -> bool {
        self.0.iter().any(|referee| referee.has_pending_work())
    }

    pub fn list_liveness_violations(&self) -> impl Iterator<Item = Violation> {
        self.0
            .iter()
            .filter(|referee| referee.has_pending_work())
            .map(|referee| referee.get_liveness_violation())
    }

    pub fn gauges(&self) -> impl Iterator<Item = (String, i64)> {
        self.0.iter().flat_map(|referee| referee.gauges())
    }

    pub fn measure(&self, statistics: &mut RunStatistics) {
        self.0.iter().for_each(|referee| referee.measure(statistics));
    }

    pub fn write_state(&self, out: &mut Transcript) {
        self.0.iter().for_each(|referee| referee.write_state(out));
    }
}
