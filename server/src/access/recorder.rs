//! Builds the access log from the engine's hooks.

use super::inputs::classify_call;
use super::{AccessEvent, CommandAccess, DbKey, Expiry, Inputs, SetDeadline, WriteCommand};
use crate::command::flags::{NO_MANDATORY_KEYS, PUBSUB, WRITE};
use crate::engine::{Caller, Context, Engine};
use crate::fingerprint::digest_small_key;
use crate::types::{Hash, Object, View};
use crate::{CommandClass, CommandInfo, TransactionCommand};

#[derive(Clone, Default)]
pub struct Recorder {
    events: Vec<AccessEvent>,
    /// The running top-level commands. One such as DOUBLE CLOCK ADVANCE can retry another client's.
    running: Vec<RunningCommand>,
}

#[derive(Clone)]
struct RunningCommand {
    access: CommandAccess,
    /// The digest of each key before the first write command that named it; `None` if it was too large.
    original_digests: std::collections::BTreeMap<DbKey, Option<u128>>,
}

/// What [`Context::record_call_end`] needs to know of the state before a call.
pub struct CallStart {
    db: usize,
    change_count: u64,
    has_many_elements: bool,
}

impl Context<'_> {
    fn is_top_level(&self) -> bool {
        matches!(self.caller, Caller::Client | Caller::Retry)
    }

    pub(crate) fn record_call_start(&mut self, args: &[&[u8]]) -> Option<CallStart> {
        let (is_top_level, engine, command) = (self.is_top_level(), &mut *self.engine, self.command);
        let recorder = engine.access_log.as_mut()?;
        if is_top_level {
            let access = CommandAccess {
                client: self.client_id,
                command: CommandInfo(command),
                time_ms: engine.clock.now,
                is_retry: self.caller == Caller::Retry,
                is_blocked: false,
                read_keys: Vec::new(),
                written_keys: Vec::new(),
                changed_keys: Vec::new(),
                changed_functions: false,
                write_commands: Vec::new(),
                deadlines: Vec::new(),
                inputs: Inputs::empty(),
            };
            recorder.running.push(RunningCommand { access, original_digests: Default::default() });
        }
        let running = recorder.running.last_mut()?;
        if CommandInfo(command).class() == CommandClass::Transaction(TransactionCommand::Exec) {
            let watched = &engine.clients[self.client_id].watching;
            running.access.read_keys.extend(watched.iter().map(|(db, key)| DbKey::new(*db, key)));
        }
        // A script's declared keys count only if it uses them, and a shard channel is not a key.
        let keys = if command.has(NO_MANDATORY_KEYS | PUBSUB) { None } else { command.keys.find(args) };
        let (db, mut has_many_elements) = (&engine.dbs[self.db], false);
        for key in keys.unwrap_or_default() {
            has_many_elements |= match db.get(key) {
                Some(Object::Hash(hash)) => hash.fields().len() > 1,
                Some(Object::Set(set)) => set.len() > 1,
                Some(Object::ZSet(zset)) => zset.len() > 1,
                _ => false,
            };
            let db_key = DbKey::new(self.db, key);
            if command.has(WRITE) && !running.original_digests.contains_key(&db_key) {
                running.original_digests.insert(db_key.clone(), digest_small_key(db, key));
            }
            running.access.read_keys.push(db_key);
        }
        Some(CallStart { db: self.db, change_count: engine.changes(), has_many_elements })
    }

    pub(crate) fn record_call_end(
        &mut self,
        start: CallStart,
        args: &[&[u8]],
        reply: &[u8],
        is_blocked: bool,
    ) {
        let (is_top_level, engine, command) = (self.is_top_level(), &mut *self.engine, self.command);
        let has_written = command.has(WRITE) && engine.changes() != start.change_count;
        let Some(recorder) = &mut engine.access_log else { return };
        let Some(running) = recorder.running.last_mut() else { return };
        running.access.inputs |= classify_call(command, args, reply, start.has_many_elements);
        if engine.memory.is_some() {
            running.access.inputs |= Inputs::SERVER_STATE;
        }
        if has_written {
            let args = args.iter().map(|arg| arg.to_vec()).collect();
            running.access.write_commands.push(WriteCommand { db: start.db, args });
            running.access.changed_functions |=
                CommandInfo(command).class() == CommandClass::ScriptManagement;
        }
        if let Some(RunningCommand { mut access, original_digests }) =
            recorder.running.pop_if(|_| is_top_level)
        {
            for keys in [&mut access.read_keys, &mut access.written_keys] {
                keys.sort_unstable();
                keys.dedup();
            }
            let has_changed = |key: &&DbKey| {
                let original = original_digests.get(key).copied().flatten();
                original.is_none() || original != digest_small_key(&engine.dbs[key.db], &key.key)
            };
            access.changed_keys = access.written_keys.iter().filter(has_changed).cloned().collect();
            access.is_blocked = is_blocked;
            recorder.events.push(AccessEvent::Command(access));
        }
    }
}

impl Engine {
    /// Starts the [access log](crate::access). Clones inherit it, with the entries that have not been taken.
    pub fn enable_access_log(&mut self) {
        self.access_log.get_or_insert_default();
    }

    /// Stops the access log and drops its entries.
    pub fn disable_access_log(&mut self) {
        self.access_log = None;
    }

    /// Removes and returns the entries since the last call. The log grows until they are taken.
    pub fn take_access_log(&mut self) -> Vec<AccessEvent> {
        self.access_log.as_mut().map(|recorder| std::mem::take(&mut recorder.events)).unwrap_or_default()
    }

    #[inline]
    fn get_running_access(&mut self) -> Option<&mut CommandAccess> {
        Some(&mut self.access_log.as_mut()?.running.last_mut()?.access)
    }

    #[inline]
    pub(crate) fn record_inputs(&mut self, inputs: Inputs) {
        if let Some(access) = self.get_running_access() {
            access.inputs |= inputs;
        }
    }

    /// For a key that the command table does not locate, such as the target of MOVE.
    pub(crate) fn record_read(&mut self, db: usize, key: &[u8]) {
        if let Some(access) = self.get_running_access() {
            access.read_keys.push(DbKey::new(db, key));
        }
    }

    #[inline]
    pub(crate) fn record_write(&mut self, db: usize, key: &[u8]) {
        if self.access_log.is_some() || self.memory.is_some() {
            self.push_written_key(db, key);
        }
    }

    #[cold]
    fn push_written_key(&mut self, db: usize, key: &[u8]) {
        self.memory.iter_mut().for_each(|tracker| tracker.mark_outdated(db, key));
        let Some(running) = self.access_log.as_mut().and_then(|recorder| recorder.running.last_mut()) else {
            return;
        };
        let key = DbKey::new(db, key);
        running.original_digests.entry(key.clone()).or_insert(None);
        running.access.read_keys.push(key.clone());
        running.access.written_keys.push(key);
    }

    /// Records a write of each key that FLUSHDB, SWAPDB or a snapshot replaces.
    pub(crate) fn record_replaced_keys(&mut self, is_affected: &impl Fn(&Engine, usize, &[u8]) -> bool) {
        if self.get_running_access().is_some() {
            let names = self.dbs.iter().flat_map(|db| db.keys().keys());
            let candidates = names.flat_map(|key| (0..self.dbs.len()).map(move |db| (db, key)));
            let affected = candidates.filter(|(db, key)| is_affected(self, *db, key));
            for key in affected.map(|(db, key)| DbKey::new(db, key)).collect::<Vec<_>>() {
                self.push_written_key(key.db, &key.key);
            }
        }
    }

    /// Records the deadline that `key`, or its `field`, has just been given.
    #[cold]
    pub(crate) fn record_deadline(&mut self, db: usize, key: &[u8], field: Option<&[u8]>) {
        let keyspace = &self.dbs[db];
        let deadline = match field {
            Some(field) => keyspace.get(key).and_then(Hash::view).and_then(|hash| hash.deadline(field)),
            None => keyspace.keys().position(key).and_then(|index| keyspace.deadline(index)),
        };
        if let (Some(deadline_ms), Some(access)) = (deadline, self.get_running_access()) {
            let field = field.map(<[u8]>::to_vec);
            access.deadlines.push(SetDeadline { key: DbKey::new(db, key), field, deadline_ms });
        }
    }

    pub(crate) fn record_expiry(&mut self, db: usize, key: &[u8], fields: &[crate::blob::Blob]) {
        if let Some(recorder) = &mut self.access_log {
            let fields = fields.iter().map(|field| field.to_vec()).collect();
            let expiry = Expiry { key: DbKey::new(db, key), fields, time_ms: self.clock.now };
            recorder.events.push(AccessEvent::Expiry(expiry));
        }
    }

    pub(crate) fn record_timeout(&mut self, client: crate::ClientId) {
        if let Some(recorder) = &mut self.access_log {
            recorder.events.push(AccessEvent::Timeout(client));
        }
    }
}
