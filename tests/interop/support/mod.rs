//! Servers that a test starts for itself, on free ports and in temporary folders.

mod mariadb;
mod postgres;

use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

pub use mariadb::MariaDb;
pub use postgres::Postgres;

/// A path inside the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The binary under test.
pub fn redouble() -> Command {
    Command::new(env!("CARGO_BIN_EXE_redouble"))
}

/// Runs a command to its end and returns its standard output. Fails the test unless it succeeds.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{command:?} ended with {}\n{stdout}\n{stderr}", output.status);
    stdout.into_owned()
}

/// Polls until the condition holds. Fails the test after a minute.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(10));
    }
}

/// A child process that is killed when dropped.
pub struct Process(pub Child);

impl Process {
    /// Starts a command in the background.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A server on a loopback port, stopped when dropped.
pub struct Server {
    /// Where it listens.
    pub port: u16,
    _process: Process,
}

impl Server {
    /// Starts `redouble serve`.
    pub fn redouble() -> Self {
        Self::start(redouble().arg("serve"))
    }

    /// Starts a command with `--port N` added, and waits until it accepts connections.
    pub fn start(command: &mut Command) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr()).unwrap().port();
        let mut process = Process::spawn(command.args(["--port", &port.to_string()]).stdout(Stdio::null()));
        wait_until("the server listens", || {
            assert_eq!(process.0.try_wait().unwrap(), None, "{command:?} ended early");
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        Self { port, _process: process }
    }

    /// The variables that point a Redis client at this server.
    pub fn redis_env(&self) -> [(&'static str, String); 3] {
        [
            ("REDIS_URL", format!("redis://127.0.0.1:{}", self.port)),
            ("REDIS_HOST", "127.0.0.1".into()),
            ("REDIS_PORT", self.port.to_string()),
        ]
    }
}
