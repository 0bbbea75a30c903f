//! The RDB file on disk.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use crate::config::Config;

#[derive(Clone)]
pub struct RdbFile(PathBuf);

impl RdbFile {
    /// The file that `config` names. There is none unless `dbfilename`, `save` or `appendonly` asks for one.
    pub fn from_config(config: &Config) -> Result<Option<Self>, String> {
        let directory = Path::new(config.text("dir"));
        let is_append_only = config.text("appendonly") == "yes";
        let append_paths = ["appenddirname", "appendfilename"].map(|name| directory.join(config.text(name)));
        if let Some(path) = append_paths.iter().find(|path| is_append_only && path.exists()) {
            return Err(format!(
                "cannot load {}: redouble reads RDB files, not append-only files",
                path.display()
            ));
        }
        if !is_append_only
            && config.text("save").is_empty()
            && !config.get_changed_parameters().contains_key("dbfilename")
        {
            return Ok(None);
        }
        let path = std::path::absolute(directory.join(config.text("dbfilename")));
        path.map(|path| Some(RdbFile(path))).map_err(|error| format!("dbfilename: {error}"))
    }

    /// Passes the contents to `load`, if the file exists.
    pub fn read(&self, load: impl FnOnce(&[u8]) -> Result<(), String>) -> Result<(), String> {
        let result = match fs::read(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error.to_string()),
            Ok(bytes) => load(&bytes),
        };
        result.map_err(|reason| format!("cannot load {}: {reason}", self.0.display()))
    }

    /// Replaces the file atomically.
    pub fn write(&self, bytes: &[u8]) -> Result<(), String> {
        let temporary_path = self.0.with_added_extension(format!("{}.tmp", std::process::id()));
        let replace = || -> io::Result<()> {
            let mut file = File::create(&temporary_path)?;
            file.write_all(bytes)?;
            file.sync_all()?;
            fs::rename(&temporary_path, &self.0)
        };
        replace().map_err(|error| {
            let _ = fs::remove_file(&temporary_path);
            format!("cannot save {}: {error}", self.0.display())
        })
    }
}
