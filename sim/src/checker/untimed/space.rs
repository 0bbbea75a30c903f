//! The interned parts that all threads share, and each thread's caches.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};

use redouble_server::{ClientId, Engine, Peer};

use super::database::{DatabaseEffect, DatabaseInput, DatabasePart};
use super::history::Node;
use super::monitors::{InternedEvent, MonitorEffect, MonitorPart};
use super::precision::{Precision, RowId};
use super::redis::{RedisEffect, RedisInput, RedisPart};
use super::state::MAX_SLOTS;
use super::store::{Id, Store};
use super::symbols::Symbol;
use crate::checker::{Problem, Reductions};
use crate::fault::{FaultKind, Faults};
use crate::model::{Model, ProcessSlot};
use crate::runtime::{Payload, Response};
use crate::search::exhaustive::ExhaustiveSearch;
use crate::sql::Change;

/// All that the threads of one search share.
pub(super) struct Space<'a> {
    pub problem: &'a Problem<'a>,
    pub model: &'a Model,
    pub faults: Faults,
    pub reductions: Reductions,
    pub thread_count: usize,
    pub processes: Vec<ProcessSlot<'a>>,
    /// The slots after the processes. Each can hold a connection that its client has abandoned.
    pub orphan_slots: Range<usize>,
    /// The model's engine with a connection for each slot.
    pub engine: Engine,
    pub clients: Vec<ClientId>,
    pub nodes: Store<Node>,
    pub payloads: Store<Payload>,
    pub responses: Store<Response>,
    pub redis: Store<RedisPart>,
    pub databases: Store<DatabasePart>,
    pub commits: Store<Vec<Change>>,
    pub monitors: Store<MonitorPart>,
    pub kinds: Store<&'static str>,
    pub precision: Precision,
    /// The precision that the workers have turned out to need.
    pub required_precision: Mutex<Precision>,
    pub needs_refinement: AtomicBool,
    /// Each pair of a row that a session has held and one that it has then requested.
    pub lock_order: Mutex<BTreeSet<(RowId, RowId)>>,
    pub has_read_clock: AtomicBool,
    pub reached_states: Mutex<BTreeSet<&'static str>>,
    /// Something that the workers do and that the search cannot cover.
    pub unsupported_reason: OnceLock<String>,
}

impl<'a> Space<'a> {
    pub fn new(problem: &'a Problem<'a>, search: &ExhaustiveSearch, precision: Precision) -> Self {
        let (model, faults) = (problem.model, problem.proof.faults);
        let (processes, mut engine) = (model.list_process_slots(), model.engine.clone());
        let can_abandon = faults.iter().any(|kind| kind == FaultKind::Crash || kind.requires_request());
        let slot_count =
            (processes.len() + if can_abandon { problem.max_faults as usize } else { 0 }).min(MAX_SLOTS);
        let search = search.clone();
        engine.set_script_interrupt(Some(Arc::new(move || search.is_out_of_time())));
        let space = Self {
            problem,
            model,
            faults,
            reductions: problem.proof.reductions,
            thread_count: problem.proof.jobs.max(1),
            clients: (0..slot_count).map(|_| engine.connect(Peer::default())).collect(),
            orphan_slots: processes.len()..slot_count,
            processes,
            engine,
            nodes: Store::default(),
            payloads: Store::default(),
            responses: Store::default(),
            redis: Store::default(),
            databases: Store::default(),
            commits: Store::default(),
            monitors: Store::default(),
            kinds: Store::default(),
            required_precision: Mutex::new(precision.clone()),
            precision,
            lock_order: Mutex::default(),
            needs_refinement: AtomicBool::new(false),
            has_read_clock: AtomicBool::new(false),
            reached_states: Mutex::default(),
            unsupported_reason: OnceLock::new(),
        };
        space.intern_constants();
        space
    }

    #[inline]
    pub fn count_slots(&self) -> usize {
        self.orphan_slots.end
    }

    #[inline]
    pub fn is_orphan(&self, slot: usize) -> bool {
        slot >= self.orphan_slots.start
    }

    /// Ends the search, because `feature` needs the timed search.
    pub fn report_needs_clock(&self, feature: &str) {
        self.report_unsupported(&format!(
            "Abstraction::Untimed does not cover {feature}; remove Model::assume"
        ));
    }

    pub fn report_unsupported(&self, reason: &str) {
        self.unsupported_reason.get_or_init(|| reason.to_owned());
    }

    /// A set with this kind of finding in it.
    pub fn get_kind_bit(&self, kind: &'static str) -> u64 {
        1u64.checked_shl(self.kinds.intern(kind.as_bytes(), || (kind, 0)).index()).unwrap_or_else(|| {
            self.report_needs_clock("more than 64 kinds of finding");
            0
        })
    }

    pub fn count_bytes(&self) -> usize {
        let small_bytes =
            self.payloads.count_bytes() + self.responses.count_bytes() + self.commits.count_bytes();
        let data_bytes = self.redis.count_bytes() + self.databases.count_bytes();
        small_bytes + data_bytes + self.nodes.count_bytes() + self.monitors.count_bytes()
    }
}

type Cache<Key, Value> = foldhash::HashMap<Key, Value>;

/// The Redis and database that a monitor read.
type MonitorData = Option<(Id<RedisPart>, Id<DatabasePart>)>;

/// The effects that one thread has computed.
#[derive(Default)]
pub(super) struct Caches {
    pub first_nodes: Cache<(usize, Option<Id<Node>>), Id<Node>>,
    pub next_nodes: Cache<(Id<Node>, Id<Response>), Id<Node>>,
    pub orphan_nodes: Cache<Id<Node>, Id<Node>>,
    pub numbers: Cache<(Id<Node>, u32), Id<Response>>,
    pub redis: Cache<(Id<RedisPart>, RedisInput), RedisEffect>,
    pub databases: Cache<(Id<DatabasePart>, DatabaseInput), DatabaseEffect>,
    /// `None` means that the effect depends on the data, which is then in the key.
    pub monitors: Cache<(Id<MonitorPart>, InternedEvent, MonitorData), Option<MonitorEffect>>,
}

impl Caches {
    pub fn count_bytes(&self) -> usize {
        fn count<K, V>(cache: &Cache<K, V>) -> usize {
            cache.capacity() * (size_of::<(K, V)>() + 1) * 8 / 7
        }
        count(&self.next_nodes) + count(&self.redis) + count(&self.databases) + count(&self.monitors)
    }
}

/// Takes steps on one thread.
pub(super) struct Explorer<'a> {
    pub space: &'a Space<'a>,
    pub caches: Caches,
    /// The kinds of finding that the current transition has caused, as a set of [`Space::get_kind_bit`].
    pub violated_kinds: u64,
    /// The slots whose empty claim is deferred in the state being expanded, and the node after it.
    pub deferred_claims: Vec<(usize, Id<Node>)>,
    /// A buffer for [`Space::compute_fingerprint`].
    pub symbols: Vec<Symbol>,
}

impl<'a> Explorer<'a> {
    pub fn new(space: &'a Space<'a>) -> Self {
        Self {
            space,
            caches: Caches::default(),
            violated_kinds: 0,
            deferred_claims: Vec::new(),
            symbols: Vec::new(),
        }
    }
}

/// Looks `$key` up in a cache, or computes its value with `$compute`.
macro_rules! cached {
    ($self:ident.$cache:ident[$key:expr] = $compute:expr) => {
        match $self.caches.$cache.get(&$key) {
            Some(&known) => known,
            None => {
                let value = $compute;
                if $self.space.reductions.memoisation {
                    $self.caches.$cache.insert($key, value);
                }
                value
            }
        }
    };
}
pub(super) use cached;
