//! The temporary directory of a search.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

const PREFIX: &str = "redouble-hunt-";

/// A directory that is locked while its search lives, so that a later search can remove it if that one was killed.
pub struct ScratchDirectory {
    path: PathBuf,
    _lock: File,
}

impl ScratchDirectory {
    pub fn create() -> io::Result<Self> {
        // It gets the prefix only once it is locked.
        let directory = tempfile::Builder::new().prefix("redouble-new-").tempdir()?;
        let lock = File::open(directory.path())?;
        lock.lock()?;
        // Workers may run as another user. They can enter the directory, and cannot list it.
        lock.set_permissions(Permissions::from_mode(0o711))?;
        let name = directory
            .path()
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .replace("redouble-new-", PREFIX);
        let path = directory.path().canonicalize()?.with_file_name(name);
        fs::rename(directory.keep(), &path)?;
        remove_abandoned_directories(&path, lock.metadata()?.uid());
        Ok(Self { path, _lock: lock })
    }

    pub fn get_path(&self) -> &Path {
        &self.path
    }
}

fn remove_abandoned_directories(own_path: &Path, own_uid: u32) {
    let entries = own_path.parent().and_then(|parent| fs::read_dir(parent).ok());
    for entry in entries.into_iter().flatten().flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|metadata| metadata.is_dir() && metadata.uid() == own_uid);
        if is_ours && File::open(entry.path()).is_ok_and(|directory| directory.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

impl Drop for ScratchDirectory {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}
