//! The RDB file.

use std::fs;

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::support::{Process, finish, redouble};

const OLD_FILE: &[u8] = include_bytes!("data/redis-6.2.rdb");

fn serve(directory: &TempDir, flags: &[&str]) -> Process {
    Process::start(redouble(&["serve", "--port", "0"]).args(flags).current_dir(directory))
}

#[test]
fn a_clean_shutdown_saves_unless_it_is_told_not_to() {
    for (flags, shutdown, expected) in [
        (&["--save", "900", "1"][..], "", "\"1\""),
        (&["--appendonly", "yes"], "SHUTDOWN", "\"1\""),
        (&["--dbfilename", "data"], "SHUTDOWN NOSAVE", "(nil)"),
        (&["--dbfilename", "data", "--save", ""], "", "(nil)"),
        (&["--dbfilename", "data", "--save", ""], "SHUTDOWN SAVE", "\"1\""),
    ] {
        let directory = TempDir::new().unwrap();
        let mut server = serve(&directory, flags);
        server.client().check(&[("INCR key", "1")]);
        if shutdown.is_empty() {
            assert_eq!(server.signal(Signal::SIGTERM), Some(0));
        } else {
            server.client().check(&[(shutdown, "closed")]);
            assert!(server.child.wait().unwrap().success());
        }
        assert_eq!(serve(&directory, flags).client().call("GET key"), expected, "{flags:?} {shutdown}");
    }
}

#[test]
fn with_no_persistence_settings_no_file_is_read_or_written() {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("dump.rdb"), OLD_FILE).unwrap();
    let mut server = serve(&directory, &["--save", ""]);
    server.client().check(&[("DBSIZE", "0"), ("SAVE", "OK"), ("BGSAVE", "Background saving started")]);
    assert_eq!(server.signal(Signal::SIGTERM), Some(0));
    assert_eq!(fs::read(directory.path().join("dump.rdb")).unwrap(), OLD_FILE);
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}

#[test]
fn a_file_of_redis_6_loads_and_reset_returns_to_it() {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("dump.rdb"), OLD_FILE).unwrap();
    serve(&directory, &["--dbfilename", "dump.rdb", "--clock", "frozen", "--seed", "1"]).client().check(&[
        ("FLUSHALL", "OK"),
        ("DOUBLE RESET", "OK"),
        ("GET text", &format!("\"{}\"", "ab".repeat(50))),
        ("EXISTS expired", "0"),
        ("PEXPIRETIME volatile", "4000000000000"),
        ("LRANGE list 0 7", r#"["a", "1", "12", "-100", "1000", "100000", "100000000", "10000000000"]"#),
        ("LINDEX list 9", "\"z\""),
        ("HGETALL hash", r#"["f", "v", "n", "5"]"#),
        ("ZRANGE zset 0 -1 WITHSCORES", r#"["c", "-inf", "a", "1.5", "b", "2"]"#),
        ("SMEMBERS integers", r#"["-70000", "1"]"#),
        ("XRANGE stream - +", r#"[["1-1", ["f", "v"]], ["3-0", ["f", "x"]]]"#),
        ("XPENDING stream group", r#"[1, "1-1", "1-1", [["me", "1"]]]"#),
        ("SELECT 3", "OK"),
        ("GET other", "\"3\""),
    ]);
}

#[test]
fn a_damaged_file_stops_the_start_and_is_left_as_it_is() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("dump.rdb");
    let mut flipped = OLD_FILE.to_vec();
    flipped[200] ^= 1;
    let unchecked_and_truncated = [&OLD_FILE[..200], &[0; 8]].concat();
    for bytes in [&flipped, &OLD_FILE[..200], &unchecked_and_truncated, b"", b"REDIS0099"] {
        fs::write(&path, bytes).unwrap();
        let (status, output) =
            finish(redouble(&["serve", "--port", "0", "--save", "1 1"]).current_dir(&directory));
        assert!(status == 2 && output.contains("cannot load") && output.contains("dump.rdb"), "{output}");
        assert_eq!(fs::read(&path).unwrap(), bytes);
    }
}

#[test]
fn a_failed_save_is_reported() {
    let directory = TempDir::new().unwrap();
    let mut server = serve(&directory, &["--dbfilename", "missing/dump.rdb"]);
    assert!(server.client().call("SAVE").contains("cannot save"));
    assert!(server.client().call("SHUTDOWN").contains("cannot save"));
    assert_eq!(server.signal(Signal::SIGTERM), Some(2));
}
