//! A private PostgreSQL.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::{Server, run, wait_until};

const NOBODY: u32 = 65534;

/// A PostgreSQL server that lets `postgres` in with no password.
pub struct Postgres {
    /// Where it listens, on 127.0.0.1.
    pub port: u16,
    server: Server,
    _folder: TempDir,
}

impl Postgres {
    /// Starts Debian's newest version in a temporary folder.
    pub fn start() -> Self {
        let versions = fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL is installed");
        let programs = versions.flatten().map(|version| version.path().join("bin")).max().unwrap();
        let folder = TempDir::new().unwrap();
        // PostgreSQL refuses to run as root.
        let user = Some(folder.path().metadata().unwrap().uid()).filter(|&uid| uid != 0).unwrap_or(NOBODY);
        chown(folder.path(), Some(user), None).unwrap();
        let program = |name: &str| {
            let mut command = Command::new(programs.join(name));
            command.uid(user).current_dir(folder.path()).env("PGDATA", folder.path()).env("LC_ALL", "C");
            command
        };
        run(program("initdb").args(["--auth=trust", "--no-sync", "--username=postgres"]));

        // `Server` adds `--port N`, which postgres wants as `-p N`.
        let start = format!(
            "exec {}/postgres -F -k . -h 127.0.0.1 -c deadlock_timeout=100 -p $1",
            programs.display()
        );
        let mut postgres = Command::new("sh");
        postgres.uid(user).current_dir(folder.path()).env("PGDATA", folder.path()).args(["-c", &start]);
        let server = Server::start(postgres.stderr(Stdio::null()));
        let mut ready = program("pg_isready");
        ready.args(["-q", "-h", "127.0.0.1", "-U", "postgres", "-p", &server.port.to_string()]);
        wait_until("PostgreSQL answers", || ready.status().unwrap().success());
        Self { port: server.port, server, _folder: folder }
    }
}

impl Drop for Postgres {
    /// A server that is only killed leaves its shared memory behind.
    fn drop(&mut self) {
        let postmaster = &mut self.server._process.0;
        let _ = kill(Pid::from_raw(postmaster.id() as i32), Signal::SIGQUIT);
        let _ = postmaster.wait();
    }
}
