//! Calls that name a path. They show whether a process depends on, or changes, state outside its own memory.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use libc::*;
use xxhash_rust::xxh3::xxh3_64;

use super::{Call, Disposition, ExitHandler};
use crate::tracer::{GroupId, Tracer, memory};

pub const PATH_SYSCALLS: &[i64] = &[
    SYS_openat,
    SYS_openat2,
    SYS_newfstatat,
    SYS_statx,
    SYS_faccessat,
    SYS_faccessat2,
    SYS_readlinkat,
    SYS_mkdirat,
    SYS_mknodat,
    SYS_unlinkat,
    SYS_renameat2,
    SYS_linkat,
    SYS_symlinkat,
    SYS_fchmodat,
    SYS_utimensat,
    SYS_truncate,
    SYS_setxattr,
    RENAMEAT,
];

#[cfg(target_arch = "x86_64")]
pub const LEGACY_PATH_SYSCALLS: &[i64] = &[
    SYS_open,
    SYS_creat,
    SYS_stat,
    SYS_lstat,
    SYS_access,
    SYS_readlink,
    SYS_mkdir,
    SYS_mknod,
    SYS_rmdir,
    SYS_unlink,
    SYS_rename,
    SYS_link,
    SYS_symlink,
    SYS_chmod,
    SYS_utime,
    SYS_utimes,
];

/// libc lacks this number for some targets.
const RENAMEAT: i64 = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

/// Directories of runtimes' own caches and statistics, which do not change what a program does.
const CACHE_DIRECTORY_PREFIXES: [&str; 2] = ["__pycache__", "hsperfdata_"];

/// Which argument is a path, and which is the directory that it is relative to.
#[derive(Clone, Copy)]
struct PathArg {
    directory_index: Option<usize>,
    path_index: usize,
}

const fn at(directory_index: usize) -> PathArg {
    PathArg { directory_index: Some(directory_index), path_index: directory_index + 1 }
}

const fn plain(path_index: usize) -> PathArg {
    PathArg { directory_index: None, path_index }
}

enum Access {
    Open {
        flags: i32,
    },
    Inspect,
    /// Fails if the path exists.
    Create,
    Remove,
    Modify,
}

fn classify(call: &Call) -> io::Result<(Access, Vec<PathArg>)> {
    Ok(match call.number {
        SYS_openat => (Access::Open { flags: call.args[2] as i32 }, vec![at(0)]),
        SYS_openat2 => {
            (Access::Open { flags: memory::read_u32(call.tid, call.args[2])? as i32 }, vec![at(0)])
        }
        SYS_newfstatat | SYS_statx | SYS_faccessat | SYS_faccessat2 | SYS_readlinkat => {
            (Access::Inspect, vec![at(0)])
        }
        SYS_mkdirat => (Access::Create, vec![at(0)]),
        SYS_linkat => (Access::Create, vec![at(2)]),
        SYS_unlinkat => (Access::Remove, vec![at(0)]),
        SYS_mknodat | SYS_fchmodat | SYS_utimensat => (Access::Modify, vec![at(0)]),
        RENAMEAT | SYS_renameat2 => (Access::Modify, vec![at(0), at(2)]),
        SYS_symlinkat => (Access::Modify, vec![at(1)]),
        #[cfg(target_arch = "x86_64")]
        SYS_open => (Access::Open { flags: call.args[1] as i32 }, vec![plain(0)]),
        #[cfg(target_arch = "x86_64")]
        SYS_stat | SYS_lstat | SYS_access | SYS_readlink => (Access::Inspect, vec![plain(0)]),
        #[cfg(target_arch = "x86_64")]
        SYS_rename | SYS_symlink => (Access::Modify, vec![plain(0), plain(1)]),
        #[cfg(target_arch = "x86_64")]
        SYS_mkdir => (Access::Create, vec![plain(0)]),
        #[cfg(target_arch = "x86_64")]
        SYS_link => (Access::Create, vec![plain(1)]),
        #[cfg(target_arch = "x86_64")]
        SYS_unlink | SYS_rmdir => (Access::Remove, vec![plain(0)]),
        _ => (Access::Modify, vec![plain(0)]),
    })
}

/// Files are compared by their last component, which no working directory or symbolic link to a directory changes.
/// A false match only costs speed.
fn hash_name(path: &Path) -> u64 {
    xxh3_64(path.file_name().unwrap_or_default().as_bytes())
}

/// What one group has done with the file system.
#[derive(Clone, Default)]
pub struct FileAccesses {
    read_names: HashSet<u64>,
    listed_directories: HashSet<u64>,
    /// The size of both sets when they were last collected.
    collected_count: usize,
    /// The files that the current step has created, each with the group's `syscall_count` at that time. One that the
    /// step also removes was private, because nothing else runs meanwhile.
    new_paths: BTreeMap<PathBuf, u64>,
    /// The `syscall_count` at its first lasting change of a file, or its first shared memory object.
    pub first_write_at: Option<u64>,
}

/// The files that may differ from one execution to the next.
#[derive(Default)]
pub struct FileWrites {
    names: HashSet<u64>,
    directories: HashSet<u64>,
}

impl FileWrites {
    pub fn add(&mut self, path: &Path) {
        self.names.insert(hash_name(path));
        self.directories.extend(path.parent().map(hash_name));
    }

    /// Whether a group that made `accesses` could have seen one of these files.
    pub fn may_affect(&self, accesses: &FileAccesses) -> bool {
        !self.names.is_disjoint(&accesses.read_names)
            || !self.directories.is_disjoint(&accesses.listed_directories)
    }
}

fn resolve_path(call: &Call, arg: PathArg, path: &Path) -> PathBuf {
    let base = match arg.directory_index.map(|index| call.args[index] as i32) {
        _ if path.is_absolute() => return path.to_owned(),
        None | Some(AT_FDCWD) => fs::read_link(format!("/proc/{}/cwd", call.tid)),
        Some(fd) => fs::read_link(format!("/proc/{}/fd/{fd}", call.tid)),
    };
    base.unwrap_or_default().join(path).components().collect()
}

fn is_stateless(path: &Path) -> bool {
    let is_cache = |name: &OsStr| {
        CACHE_DIRECTORY_PREFIXES.iter().any(|prefix| name.as_bytes().starts_with(prefix.as_bytes()))
    };
    let is_device =
        path.starts_with("/dev") && !path.starts_with("/dev/shm") && !path.starts_with("/dev/mqueue");
    is_device || path.starts_with("/proc") || path.iter().any(is_cache)
}

impl Tracer {
    pub(super) fn handle_path(&mut self, call: &Call) -> io::Result<Disposition> {
        let (access, path_args) = classify(call)?;
        for arg in path_args {
            let address = call.args[arg.path_index];
            let bytes = memory::read_path(call.tid, address)?;
            let path = Path::new(OsStr::from_bytes(&bytes));
            if path.starts_with("/proc") {
                return self.translate_proc_path(call, address, bytes, &access);
            }
            let data = &mut self.groups[call.group].data;
            match access {
                _ if bytes.is_empty() => {}
                Access::Inspect => drop(data.files.read_names.insert(hash_name(path))),
                Access::Modify => self.record_file_write(call, &resolve_path(call, arg, path)),
                Access::Create => self.record_file_creation(call, resolve_path(call, arg, path)),
                Access::Open { flags } if flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL => {
                    self.record_file_creation(call, resolve_path(call, arg, path));
                }
                Access::Remove => {
                    let path = resolve_path(call, arg, path);
                    data.files.read_names.insert(hash_name(&path));
                    if data.files.new_paths.remove(&path).is_none() && path.symlink_metadata().is_ok() {
                        self.record_file_write(call, &path);
                    }
                }
                // An anonymous temporary file is private.
                Access::Open { flags } if flags & O_TMPFILE == O_TMPFILE => {}
                Access::Open { flags } if flags & O_DIRECTORY != 0 => {
                    data.files.listed_directories.insert(hash_name(&resolve_path(call, arg, path)));
                }
                Access::Open { flags } => {
                    data.has_opened_random_device |= path.starts_with("/dev") && bytes.ends_with(b"random");
                    data.files.read_names.insert(hash_name(path));
                    if flags & (O_WRONLY | O_RDWR | O_CREAT | O_TRUNC) != 0 {
                        let path = resolve_path(call, arg, path);
                        self.side_effects.has_written_common_file |= !is_stateless(&path)
                            && !path.starts_with(&self.private_directory)
                            && !self.groups[call.group].data.files.new_paths.contains_key(&path);
                        self.record_file_write(call, &path);
                    }
                    // Only a FIFO that a traced process has created or written has a traced process at its other end.
                    if flags & O_NONBLOCK == 0 && self.file_writes.names.contains(&hash_name(path)) {
                        let metadata = fs::metadata(resolve_path(call, arg, path));
                        self.get_thread(call.tid).may_block_in_kernel =
                            metadata.is_ok_and(|data| data.file_type().is_fifo());
                    }
                }
            }
        }
        Ok(Disposition::Execute)
    }

    fn record_file_creation(&mut self, call: &Call, path: PathBuf) {
        let data = &mut self.groups[call.group].data;
        data.files.read_names.insert(hash_name(&path));
        if path.starts_with("/dev/shm") {
            data.files.first_write_at.get_or_insert(data.syscall_count);
        }
        if !is_stateless(&path) && path.symlink_metadata().is_err() {
            data.files.new_paths.insert(path, data.syscall_count);
        }
    }

    /// Records the files that the group's step has created and not removed.
    pub(in crate::tracer) fn record_lasting_files(&mut self, group_id: GroupId) {
        for (path, syscall_count) in std::mem::take(&mut self.groups[group_id].data.files.new_paths) {
            if path.symlink_metadata().is_ok() {
                self.record_lasting_write(group_id, &path, syscall_count);
            }
        }
    }

    pub(super) fn record_file_write(&mut self, call: &Call, path: &Path) {
        let data = &self.groups[call.group].data;
        if !data.files.new_paths.contains_key(path) {
            self.record_lasting_write(call.group, path, data.syscall_count);
        }
    }

    fn record_lasting_write(&mut self, group_id: GroupId, path: &Path, syscall_count: u64) {
        if !is_stateless(path) {
            let first_write_at = &mut self.groups[group_id].data.files.first_write_at;
            *first_write_at =
                Some(first_write_at.map_or(syscall_count, |earlier| earlier.min(syscall_count)));
            self.file_writes.add(path);
            self.side_effects.has_left_private_directory |= !path.starts_with(&self.private_directory);
            let shown_path = path
                .strip_prefix(&self.private_directory)
                .map_or(path.to_owned(), |rest| Path::new("$REDOUBLE_DIR").join(rest));
            self.side_effects
                .shared_state
                .get_or_insert_with(|| format!("writes the file {}", shown_path.display()));
        }
    }

    /// A lock is shared state even on a file that is only read.
    pub(super) fn record_file_lock(&mut self, call: &Call) {
        if let Ok(path) = fs::read_link(format!("/proc/{}/fd/{}", call.tid, call.args[0] as i32)) {
            self.record_file_write(call, &path);
        }
    }

    /// Replaces the virtual ids in a path under `/proc` for the duration of the call.
    fn translate_proc_path(
        &mut self,
        call: &Call,
        address: u64,
        bytes: Vec<u8>,
        access: &Access,
    ) -> io::Result<Disposition> {
        let text = String::from_utf8_lossy(&bytes);
        if matches!(access, Access::Open { .. }) && text.trim_end_matches('/') == "/proc" {
            self.side_effects.needs_real_pids = true;
        }
        let mut previous = "";
        let translate = |component| {
            let is_id = matches!(std::mem::replace(&mut previous, component), "proc" | "task");
            match str::parse(component) {
                // Slashes pad the shorter real id to the same length.
                Ok(id) if is_id => format!("{:/>1$}", self.get_real_id(call.pid, id), component.len()),
                _ => component.to_owned(),
            }
        };
        let translated = text.split('/').map(translate).collect::<Vec<_>>().join("/");
        if translated == text || translated.len() != bytes.len() {
            return Ok(Disposition::Execute);
        }
        memory::write_bytes(call.tid, address, translated.as_bytes())?;
        Ok(Disposition::ExecuteWith(call.args, ExitHandler::RestoreMemory { address, bytes }))
    }

    /// Adds the files that the group has read to `all`.
    pub fn collect_file_reads(&mut self, group_id: GroupId, all: &mut FileAccesses) {
        let files = &mut self.groups[group_id].data.files;
        let count = files.read_names.len() + files.listed_directories.len();
        if std::mem::replace(&mut files.collected_count, count) != count {
            all.read_names.extend(&files.read_names);
            all.listed_directories.extend(&files.listed_directories);
        }
    }

    /// Whether the group may have read one of `files`.
    pub fn may_have_read(&self, group_id: GroupId, files: &FileWrites) -> bool {
        files.may_affect(&self.groups[group_id].data.files)
    }
}
