//! Signal dispositions, and the lifetime of child processes.

use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::{ptr, thread};

use nix::libc;
use redouble_sim::search::CancellationToken;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// Whether `signal` is ignored, as SIGHUP is under `nohup`. A handler would override that, for children too.
#[expect(unsafe_code, reason = "no safe wrapper reads a disposition without setting one")]
pub fn is_signal_ignored(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: a null new action changes nothing, `action` is writable, and all zeroes is a valid `sigaction`.
    unsafe {
        libc::sigaction(signal, ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Returns a token that SIGINT, SIGTERM and, unless it is ignored, SIGHUP cancel.
pub fn cancel_on_interrupt() -> io::Result<CancellationToken> {
    let hangup = (!is_signal_ignored(SIGHUP)).then_some(SIGHUP);
    let mut signals = Signals::new([SIGINT, SIGTERM].into_iter().chain(hangup))?;
    let token = CancellationToken::default();
    let handler_token = token.clone();
    thread::spawn(move || signals.forever().for_each(|_| handler_token.cancel()));
    Ok(token)
}

/// Prints the children of process `$1`.
#[cfg(target_os = "linux")]
const LIST_CHILDREN: &str = "cat /proc/$1/task/*/children";
#[cfg(not(target_os = "linux"))]
const LIST_CHILDREN: &str = "pgrep -P $1";

/// A process that kills a child and its descendants if this process dies before dropping the watchdog.
///
/// It reads the child's id and then one more line from a pipe, which the kernel closes after SIGKILL too.
/// `PR_SET_PDEATHSIG` would reach no grandchild, and a process group would take the child off the terminal.
pub struct Watchdog(Child);

impl Watchdog {
    /// Starts a watchdog for the process that `command` will spawn.
    #[expect(unsafe_code, reason = "the child must report its id before it runs, which needs `pre_exec`")]
    pub fn attach(command: &mut Command) -> io::Result<Self> {
        let script = format!(
            "kill_tree() {{ kill -STOP $1; for child in $({LIST_CHILDREN}); do kill_tree $child; done; kill -KILL $1; }}
             read pid && [ -n \"$pid\" ] && ! read finished && kill_tree $pid"
        );
        let watchdog = Command::new("/bin/sh")
            .args(["-c", &script])
            .env("PATH", "/usr/bin:/bin")
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let pipe = watchdog.stdin.as_ref().expect("stdin is piped").as_fd().try_clone_to_owned()?;
        let report_id = move || {
            nix::unistd::write(&pipe, itoa::Buffer::new().format(std::process::id()).as_bytes())?;
            nix::unistd::write(&pipe, b"\n")?;
            Ok(())
        };
        // SAFETY: the closure calls only getpid and write, which are async-signal-safe, and does not allocate.
        unsafe { command.pre_exec(report_id) };
        Ok(Watchdog(watchdog))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if let Some(pipe) = &mut self.0.stdin {
            let _ = pipe.write_all(b"\n");
        }
        let _ = self.0.wait();
    }
}
