//! `redouble run`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;

use crate::support::{Process, finish, redouble};

const BINARY: &str = env!("CARGO_BIN_EXE_redouble");
/// Prints the server's address, and exits when standard input closes.
const PRINT_ADDRESS: &str = "echo $REDIS_HOST:$REDIS_PORT; cat";

fn run_shell(flags: &[&str], script: &str) -> Command {
    let mut command = redouble(&["run"]);
    command.args(flags).args(["--", "sh", "-c", script]).stdin(Stdio::piped());
    command
}

/// Sends `rows` to the server of a `run` with `flags`, and returns what `run` printed on standard error.
fn run_commands(flags: &[&str], rows: &[(&str, &str)]) -> String {
    let mut run = Process::start(run_shell(flags, PRINT_ADDRESS).stderr(Stdio::piped()));
    run.client().check(rows);
    assert!(run.child.wait().unwrap().success());
    std::io::read_to_string(run.child.stderr.take().unwrap()).unwrap()
}

#[test]
fn it_names_its_server_and_forwards_the_status_and_signals() {
    assert_eq!(
        finish(&mut run_shell(&[], "test $REDIS_URL = redis://$REDIS_HOST:$REDIS_PORT && exit 7")).0,
        7
    );
    assert_eq!(finish(&mut run_shell(&[], "kill -9 $$")).0, 137);
    assert_eq!(finish(&mut redouble(&["run", "--", "no-such-program"])).0, 2);
    let script = "trap 'exit 5' TERM; echo $REDIS_HOST:$REDIS_PORT; while sleep 0.02; do :; done";
    let mut run = Process::start(&mut run_shell(&[], script));
    run.client().check(&[("PING", "PONG")]);
    assert_eq!(run.signal(Signal::SIGTERM), Some(5));
}

#[test]
fn it_redirects_inherited_variables_and_names_them() {
    let script = "test $BROKER = $REDIS_URL/2 && test $SPRING_REDIS_PORT = $REDIS_PORT";
    let mut command = run_shell(&["--requirepass", "secret"], script);
    command.env_clear().env("BROKER", "redis://other.invalid/2").env("SPRING_REDIS_HOST", "other.invalid");
    let (status, output) = finish(&mut command);
    assert!(status == 0 && output.contains("test server: BROKER, SPRING_REDIS_HOST\n"), "{output}");
}

#[test]
fn it_takes_the_flags_and_the_file_of_serve() {
    let directory = tempfile::tempdir().unwrap();
    let config_path = directory.path().join("test.conf");
    fs::write(&config_path, "requirepass secret\ndaemonize yes\n").unwrap();
    let dir = directory.path().to_str().unwrap();
    run_commands(
        &[
            config_path.to_str().unwrap(),
            "--dir",
            dir,
            "--unixsocket",
            "socket",
            "--clock",
            "frozen",
            "--seed=1",
        ],
        &[("AUTH secret", "OK"), ("TIME", "[\"1893456000\", \"0\"]")],
    );
    assert_eq!(finish(&mut run_shell(&["--dir", dir], "test -f Cargo.toml")).0, 0);
    let (status, output) = finish(&mut redouble(&["run", "--seed", "1", "echo", "a", "--", "--help"]));
    assert!(status == 0 && output.starts_with("a -- --help\n"), "{output}");
    for args in [&["run"][..], &["run", "--port", "1", "--"], &["run", "--no-such", "1", "--", "true"]] {
        assert_eq!(finish(&mut redouble(args)).0, 2, "{args:?}");
    }
}

#[test]
fn it_reports_an_unused_server_and_unimplemented_commands() {
    assert!(finish(&mut run_shell(&[], "true")).1.contains("no client connected"));
    assert_eq!(run_commands(&[], &[("PING", "PONG")]), "");
    let mut run = Process::start(run_shell(&[], PRINT_ADDRESS).stderr(Stdio::piped()));
    for line in ["VADD key", "VADD key", "DOUBLE RESET", "SHUTDOWN NOSAVE"] {
        run.client().call(line);
    }
    assert!(run.child.wait().unwrap().success());
    let report = std::io::read_to_string(run.child.stderr.take().unwrap()).unwrap();
    assert_eq!(report, "redouble: refused as not implemented: VADD (2)\n");
}

#[test]
fn it_writes_the_journal() {
    let file = tempfile::NamedTempFile::new().unwrap();
    run_commands(
        &["--journal", file.path().to_str().unwrap()],
        &[("INCR count", "1"), ("DOUBLE RESET", "OK"), ("INCR count", "1")],
    );
    let parse = |line| serde_json::from_str::<serde_json::Value>(line).unwrap();
    let text = fs::read_to_string(&file).unwrap();
    let entries = Vec::from_iter(
        text.lines().map(parse).map(|entry| format!("{} {}", entry["command"], entry["reply"])),
    );
    assert_eq!(entries, [r#"["INCR","count"] "1""#, r#"["INCR","count"] "1""#]);
    let (status, output) = finish(&mut run_shell(&["--journal", "/dev/null/journal"], "echo started"));
    assert!(status == 2 && !output.contains("started"), "{output}");
}

#[test]
fn the_command_and_its_descendants_end_when_run_is_killed() {
    let mut run = Process::start(&mut run_shell(&[], "sh -c 'echo started; exec sleep 1000'; true"));
    run.child.kill().unwrap();
    // The pipe closes only when both the shell and `sleep` have ended.
    assert_eq!(run.child.stdout.take().unwrap().read(&mut [0]).unwrap(), 0);
}

#[test]
fn an_ignored_sighup_stays_ignored() {
    let mut command = Command::new("nohup");
    command.args([BINARY, "run", "--", "sh", "-c", "kill -HUP $PPID $$; exit 7"]);
    assert_eq!(finish(&mut command).0, 7);
}

#[test]
#[cfg(target_os = "linux")]
fn a_terminal_hangup_reaches_the_command() {
    use nix::fcntl::OFlag;
    let master = nix::pty::posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
    nix::pty::unlockpt(&master).unwrap();
    let terminal =
        File::options().read(true).write(true).open(nix::pty::ptsname_r(&master).unwrap()).unwrap();
    let script = "trap 'exit 9' HUP; echo started; while sleep 0.02; do :; done";
    let mut command = Command::new("setsid");
    command.args(["--ctty", "env", "--default-signal=HUP", BINARY, "run", "--", "sh", "-c", script]);
    let mut child = command.stdin(terminal).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    drop(master);
    assert_eq!(child.wait().unwrap().code(), Some(9));
}
