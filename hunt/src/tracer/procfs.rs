//! What only `/proc` can tell about a traced thread. It is read on an event, never polled for quiescence.

use std::fs;
use std::io;

use super::sys::Tid;

/// The value of the line `name: value` in a `status` or `fdinfo` file.
pub fn find_field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::trim)
}

pub fn read_fd_info(pid: Tid, fd: i32) -> io::Result<String> {
    fs::read_to_string(format!("/proc/{pid}/fdinfo/{fd}"))
}

/// One registration of an epoll instance.
#[derive(Clone, Copy)]
pub struct EpollEntry {
    pub fd: i32,
    pub events: u32,
    pub data: u64,
    pub inode: u64,
}

pub fn parse_epoll_entries(fd_info: &str) -> Vec<EpollEntry> {
    let parse_line = |line: &str| {
        let fields: Vec<&str> =
            line.strip_prefix("tfd:")?.split([' ', ':']).filter(|s| !s.is_empty()).collect();
        let parse_hex = |index: usize| u64::from_str_radix(fields.get(index)?, 16).ok();
        let fd = fields.first()?.parse().ok()?;
        Some(EpollEntry { fd, events: parse_hex(2)? as u32, data: parse_hex(4)?, inode: parse_hex(8)? })
    };
    let mut entries: Vec<EpollEntry> = fd_info.lines().filter_map(parse_line).collect();
    entries.sort_by_key(|entry| entry.fd);
    entries
}

/// Signal sets of one thread, in which bit `n - 1` stands for signal `n`.
#[derive(Clone, Copy, Default)]
pub struct SignalSets {
    pub thread_pending: u64,
    pub process_pending: u64,
    /// Signals whose delivery does nothing, by their handler or by default.
    pub ignored: u64,
}

pub fn get_signal_bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

fn read_status(tid: Tid) -> Option<String> {
    fs::read(format!("/proc/{tid}/status")).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

pub fn read_signal_sets(tid: Tid) -> Option<SignalSets> {
    let status = read_status(tid)?;
    let parse_set = |name| u64::from_str_radix(find_field(&status, name)?, 16).ok();
    let ignored_by_default: u64 =
        [libc::SIGCHLD, libc::SIGURG, libc::SIGWINCH, libc::SIGCONT].map(get_signal_bit).iter().sum();
    Some(SignalSets {
        thread_pending: parse_set("SigPnd")?,
        process_pending: parse_set("ShdPnd")?,
        ignored: parse_set("SigIgn")? | ignored_by_default & !parse_set("SigCgt")?,
    })
}

/// Whether the thread is in an interruptible sleep in the kernel.
pub fn is_sleeping(tid: Tid) -> bool {
    read_status(tid)
        .is_some_and(|status| find_field(&status, "State").is_some_and(|state| state.starts_with('S')))
}

/// The thread's CPU time in nanoseconds.
pub fn read_cpu_time(tid: Tid) -> Option<u64> {
    fs::read_to_string(format!("/proc/{tid}/schedstat")).ok()?.split(' ').next()?.parse().ok()
}

/// Whether SIGKILL is pending for the thread's process, or the thread is gone.
pub fn is_being_killed(tid: Tid) -> bool {
    read_signal_sets(tid).is_none_or(|sets| sets.process_pending & get_signal_bit(libc::SIGKILL) != 0)
}
