//! What the states include. A search starts with the least, and restarts with more whenever something turns out to
//! depend on what was omitted.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use redouble_server::access::{AccessEvent, CommandAccess, Inputs};
use redouble_server::{CommandClass, Engine, PubSubCommand};

use super::space::Space;
use super::symbols::Shape;
use crate::checker::Reductions;

/// A table's name and a row's id.
pub(super) type RowId = (&'static str, i64);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Precision {
    /// Who has which pending entry, and how often it was delivered.
    pub has_consumers: bool,
    /// Which scripts Redis has cached.
    pub has_scripts: bool,
    /// Whether a pending entry can become idle at every step, and not only directly before it is claimed.
    pub has_idle_entries: bool,
    /// Which of two stream ids is the later, and not only which are equal.
    pub has_id_order: bool,
    /// The order in which rows were inserted.
    pub has_row_ages: bool,
    /// Whether every wait for a row is a state, and not only those near a deadlock.
    pub has_all_waits: bool,
    /// Whether sessions lock rows in orders that can form a cycle.
    pub has_lock_cycles: bool,
    /// The rows that one session has requested while another held them. Locking any other row is private.
    pub contended_rows: BTreeSet<RowId>,
}

impl Precision {
    pub fn can_deadlock(&self) -> bool {
        self.has_all_waits || self.has_lock_cycles
    }

    pub fn select_initial(reductions: Reductions) -> Self {
        Self {
            has_scripts: !reductions.unread_state,
            has_idle_entries: !reductions.partial_order,
            has_all_waits: !reductions.partial_order,
            ..Self::default()
        }
    }
}

fn is_one_of(names: &[&str], word: &[u8]) -> bool {
    names.iter().any(|name| word.eq_ignore_ascii_case(name.as_bytes()))
}

/// Whether the command claims idle entries of a stream.
pub(super) fn is_claim(args: &[&[u8]]) -> bool {
    is_one_of(&["XAUTOCLAIM", "XCLAIM"], args[0])
}

/// Whether the command is XREADGROUP, and only its consumer has a worker's name in it.
pub(super) fn is_group_read(args: &[&[u8]]) -> bool {
    let has_symbols = |arg: &&[u8]| !Shape::of(arg).symbols.is_empty();
    is_one_of(&["XREADGROUP"], args[0])
        && !args.iter().enumerate().any(|(index, arg)| index != 3 && has_symbols(arg))
}

/// Whether the command reads who owns a pending entry. The access log has no input for that.
fn reads_consumers(args: &[&[u8]]) -> bool {
    let id_count = args.iter().rev().take_while(|arg| !is_one_of(&["STREAMS"], arg)).count() / 2;
    let reads_history =
        is_one_of(&["XREADGROUP"], args[0]) && args.iter().rev().take(id_count).any(|id| *id != b">");
    let mentions_reader = |source: &&[u8]| {
        ["XPENDING", "XINFO", "XREADGROUP", "CONSUMER"]
            .iter()
            .any(|name| source.windows(name.len()).any(|word| word.eq_ignore_ascii_case(name.as_bytes())))
    };
    reads_history
        || is_one_of(&["XPENDING", "XINFO"], args[0])
        || is_one_of(&["XGROUP", "EVAL", "EVAL_RO"], args[0]) && args.get(1).is_some_and(mentions_reader)
}

impl Space<'_> {
    pub fn require(&self, update: impl FnOnce(&mut Precision)) {
        let mut required = self.required_precision.lock().expect("no thread panics with the lock");
        update(&mut required);
        if *required != self.precision {
            self.needs_refinement.store(true, Relaxed);
        }
    }

    /// The precision with which the search must restart, if it must.
    pub fn get_refinement(&self) -> Option<Precision> {
        let required = self.required_precision.lock().expect("no thread panics with the lock");
        (*required != self.precision).then(|| required.clone())
    }

    /// Records that a session requests `requested_row` while it holds `held_rows`, and detects a cycle in that order.
    pub fn analyze_lock_order(&self, held_rows: &[RowId], requested_row: RowId) {
        if held_rows.contains(&requested_row) {
            return;
        }
        let mut lock_order = self.lock_order.lock().expect("no thread panics with the lock");
        lock_order.extend(held_rows.iter().map(|&held_row| (held_row, requested_row)));
        let (mut reachable_rows, mut stack) = (BTreeSet::new(), vec![requested_row]);
        while let Some(row) = stack.pop() {
            let later_rows =
                lock_order.iter().filter(|(earlier, _)| *earlier == row).map(|&(_, later)| later);
            stack.extend(later_rows.filter(|&later| reachable_rows.insert(later)));
        }
        self.require(|precision| precision.has_lock_cycles |= reachable_rows.contains(&requested_row));
    }

    /// Checks what a command depends on by its arguments.
    pub fn analyze_command(&self, args: &[&[u8]]) {
        if is_one_of(&["XREAD"], args[0]) && args.contains(&&b"$"[..]) {
            self.report_needs_clock("XREAD from $");
        }
        let only_names_ids = is_one_of(&["XACK", "XACKDEL", "XDEL", "XDELEX", "XCLAIM"], args[0]);
        self.require(|precision| {
            precision.has_id_order |= !only_names_ids && args.iter().any(|arg| Shape::of(arg).first_id != 0);
            precision.has_consumers |= reads_consumers(args);
        });
    }

    /// Checks what the commands that `engine` has run depended on.
    pub fn analyze_access_log(&self, engine: &mut Engine) {
        if engine.take_script_abort().is_some() {
            self.report_unsupported(crate::checker::ENDLESS_SCRIPT);
        }
        for event in engine.take_access_log() {
            if let AccessEvent::Command(access) = event {
                self.analyze_access(&access);
            }
        }
    }

    fn analyze_access(&self, access: &CommandAccess) {
        let (inputs, name) = (access.inputs, access.command.name());
        let supported = Inputs::TIME
            | Inputs::IDLE_TIME
            | Inputs::KEYSPACE
            | Inputs::DELIVERY_COUNT
            | Inputs::PUBSUB
            | Inputs::SCRIPT_CACHE;
        let subscribes = access.command.class() == CommandClass::PubSub(PubSubCommand::Subscribe);
        if subscribes
            || !supported.contains(inputs)
            || name.starts_with("xinfo")
            || name.starts_with("object")
        {
            self.report_needs_clock(&format!("what {} reads", name.replace('|', " ").to_uppercase()));
        }
        let adds_entries = access.write_commands.iter().any(|command| is_one_of(&["XADD"], &command.args[0]));
        if inputs.contains(Inputs::TIME) && !adds_entries {
            self.has_read_clock.store(true, Relaxed);
        }
        self.require(|precision| {
            precision.has_scripts |= inputs.contains(Inputs::SCRIPT_CACHE);
            precision.has_consumers |= inputs.contains(Inputs::DELIVERY_COUNT);
            precision.has_idle_entries |= inputs.contains(Inputs::IDLE_TIME) && !is_claim(&[name.as_bytes()]);
        });
    }
}
