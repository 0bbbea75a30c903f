//! Loading and saving the dataset as an RDB file. The host does the I/O.

use super::dispatch::limit_instructions;
use super::{Context, Engine, Peer, Snapshot};
use crate::error::CommandResult;
use crate::{commands, rdb};

/// The outcome of the saves so far.
#[derive(Clone, Copy, Default)]
pub struct SaveStatus {
    /// The server's time at the last successful save, in Unix milliseconds.
    pub last_time_ms: Option<u64>,
    pub change_count_at_last_save: u64,
    pub save_count: u64,
    pub has_last_failed: bool,
}

impl Engine {
    /// Replaces the data and functions with those of an RDB file. On an error, nothing changes.
    pub(crate) fn load_rdb(&mut self, bytes: &[u8]) -> Result<(), String> {
        let contents =
            rdb::read_file(bytes, &self.config, self.clock.now).map_err(|error| error.to_string())?;
        let mut loader = Engine::new(self.seed);
        let (id, on_tick) = (loader.connect(Peer::default()), &mut limit_instructions());
        let mut cx =
            Context::new(&mut loader, id, commands::find(b"function|load").expect("it exists"), on_tick);
        for source in &contents.function_sources {
            commands::load_library(&mut cx, source, false)
                .map_err(|error| error.text().escape_ascii().to_string())?;
        }
        self.load_snapshot(Snapshot { dbs: contents.dbs, scripts: loader.scripts });
        self.save_status.change_count_at_last_save = self.changes();
        Ok(())
    }

    pub(crate) fn has_rdb_file(&self) -> bool {
        self.host.as_ref().is_some_and(|host| host.write_rdb_file.is_some())
    }

    /// Without an RDB file, this only updates the save status.
    pub(crate) fn save_rdb(&mut self) -> CommandResult {
        let write_file = self.host.as_ref().and_then(|host| host.write_rdb_file.as_ref());
        let result = write_file.map_or(Ok(()), |write_file| write_file(&rdb::write_file(self)));
        self.save_status.has_last_failed = result.is_err();
        result.map_err(|reason| format!("ERR {reason}"))?;
        self.save_status.last_time_ms = Some(self.clock.now);
        self.save_status.change_count_at_last_save = self.changes();
        self.save_status.save_count += 1;
        Ok(())
    }

    /// Whether a shutdown without SAVE or NOSAVE saves: there is a file, and `save ""` has not turned saving off.
    pub(crate) fn saves_on_shutdown(&self) -> bool {
        let is_turned_off =
            self.config.get_changed_parameters().get("save").is_some_and(|points| points.is_empty());
        self.has_rdb_file() && (!is_turned_off || self.config.text("appendonly") == "yes")
    }

    /// The time of the last save, or else of the start.
    pub(crate) fn get_last_save_seconds(&self) -> u64 {
        self.save_status.last_time_ms.or(self.host.as_ref().map(|host| host.started.now)).unwrap_or(0) / 1000
    }
}
