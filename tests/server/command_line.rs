//! `serve`, and standing in for `redis-server`.

use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;
use redis::TypedCommands;

use crate::support::{Client, Process, finish, redouble, wait_until};

#[test]
fn it_takes_redis_servers_flags_under_redis_servers_name() {
    let dir = tempfile::tempdir().unwrap();
    let (link, socket) = (dir.path().join("redis-server"), dir.path().join("redis.sock"));
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_redouble"), &link).unwrap();
    assert!(finish(Command::new(&link).arg("--version")).1.starts_with("Redis server v=8.8.0 "));
    let mut command = Command::new(&link);
    command.args([
        "--port",
        "0",
        "--save",
        "",
        "--appendonly",
        "no",
        "--logfile",
        "log",
        "--requirepass",
        "secret",
    ]);
    let mut server = Process::start(command.arg("--dir").arg(dir.path()).arg("--unixsocket").arg(&socket));
    assert_eq!(server.line, format!("Ready to accept connections on {}\n", socket.display()));
    assert_eq!(fs::read_to_string(dir.path().join("log")).unwrap(), server.line);
    let client = redis::Client::open(format!("unix://{}?pass=secret", socket.display())).unwrap();
    assert_eq!(client.get_connection().unwrap().incr("key", 2).unwrap(), 2);
    assert_eq!(server.signal(Signal::SIGTERM), Some(0));
    assert!(!socket.exists());
}

#[test]
fn it_listens_on_loopback_and_ends_cleanly() {
    let mut server = Process::serve();
    assert!(server.line.starts_with("Ready to accept connections on 127.0.0.1:"));
    assert_eq!(server.signal(Signal::SIGINT), Some(0));
    let mut server = Process::serve();
    server.client().check(&[("SHUTDOWN NOSAVE", "closed")]);
    assert!(server.child.wait().unwrap().success());
}

#[test]
fn a_daemon_is_ready_when_its_command_returns() {
    let dir = tempfile::tempdir().unwrap();
    let mut command = redouble(&["serve", "--port", "0", "--daemonize", "yes", "--pidfile", "pid"]);
    let (status, line) = finish(command.current_dir(&dir));
    let mut client = Client::to(line.split_whitespace().last().unwrap().parse().unwrap());
    let (recorded, actual) = (fs::read_to_string(dir.path().join("pid")), client.info("process_id"));
    client.check(&[("SHUTDOWN", "closed")]);
    assert_eq!((status, recorded.unwrap()), (0, format!("{actual}\n")));
    wait_until(|| !dir.path().join("pid").exists());
}

#[test]
fn a_configuration_file_works_however_it_was_saved_and_flags_win() {
    let clean = "# A comment's apostrophe\nport 0\n\n  TIMEOUT 7\nhash-max-ziplist-entries 1\nrequirepass \"a b\"\nsave 900 1\n";
    for text in [
        clean.to_owned(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.trim_end().replace('\n', "\r"),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        Process::start(redouble(&["serve"]).arg(file.path()).args(["--timeout", "9"])).client().check(&[
            ("AUTH 'a b'", "OK"),
            ("CONFIG GET timeout", "[\"timeout\", \"9\"]"),
            ("HSET hash a 1 b 2", "2"),
            ("OBJECT ENCODING hash", "\"hashtable\""),
        ]);
    }
}

#[test]
fn wrong_settings_are_refused_by_name() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "port 0\nmaxmemroy 1mb\n").unwrap();
    for (args, message) in [
        (
            &["--topology", "ring"][..],
            "--topology: the topology is standalone, sentinel, cluster or independent",
        ),
        (&["--masters", "2"], "the standalone topology has 1 master"),
        (&["--replicaof", "primary", "6379"], "does not implement replication"),
        (&["--redis-version", "6.0"], "is not one of 6.2, 7.0"),
        (&["--tls-port", "1"], "tls-port needs tls-cert-file"),
        (&["--port", "70000"], "--port: argument must be between 0 and 65535"),
        (&["--clock", "fast"], "--clock is real, frozen or (for run) virtual"),
        (&["--requirepass", "a", "b"], "takes one value"),
        (&[file.path().to_str().unwrap()], "line 2: maxmemroy: Redis has no such parameter"),
    ] {
        let (status, output) = finish(redouble(&["serve"]).args(args));
        assert!(status == 2 && output.contains(message), "{args:?}: {output}");
    }
}

#[test]
fn serve_survives_sighup_and_an_unwritable_pidfile() {
    let mut server = Process::start(&mut redouble(&["serve", "--port", "0", "--pidfile", "/dev/null/pid"]));
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(server.child.id() as i32), Signal::SIGHUP).unwrap();
    server.client().check(&[("DOUBLE WAIT BLOCKED 1 100", "0"), ("PING", "PONG")]);
    assert_eq!(server.signal(Signal::SIGTERM), Some(0));
}
