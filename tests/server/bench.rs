//! `redouble bench`.

use std::process::Stdio;
use std::thread;

use redouble_server::{Fault, Server};

use crate::support::{IO_TIMEOUT, finish, redouble};

fn bench(server: &Server, args: &[&str]) -> (i32, Vec<serde_json::Value>) {
    let (status, output) =
        finish(redouble(&["bench", "--json", "--jobs", "300", "--url", server.url()]).args(args));
    (status, output.lines().map(|line| serde_json::from_str(line).expect(line)).collect())
}

#[test]
fn it_accounts_for_every_job_and_removes_only_its_own_keys() {
    let server = Server::builder().set("requirepass", "p@ss").unwrap().start().unwrap();
    server.command(["SET", "redouble-bench:theirs", "1"]).unwrap();
    let (status, rows) = bench(&server, &["--workers", "1,16"]);
    assert_eq!((status, rows.len()), (0, 6));
    assert!(
        rows.iter().all(|row| row["lost"] == 0
            && row["doubled"] == 0
            && row["jobs_per_second"].as_f64() > Some(0.0))
    );
    assert_eq!(server.command(["KEYS", "*"]).unwrap().to_string(), "[\"redouble-bench:theirs\"]");
}

#[test]
fn it_notices_a_lost_job_and_a_doubled_one() {
    let server = Server::start().unwrap();
    let rule = server.add_fault(Fault::hold().command("BRPOP").times(1)).unwrap();
    let (status, rows) = thread::scope(|scope| {
        let run = scope.spawn(|| bench(&server, &["--workers", "1", "--queues", "list"]));
        assert!(server.wait_held(1, IO_TIMEOUT).unwrap());
        let key = server.command(["RANDOMKEY"]).unwrap();
        server.command(["LSET", key.as_str().unwrap(), "0", "17"]).unwrap();
        server.release(rule).unwrap();
        run.join().unwrap()
    });
    assert_eq!((status, &rows[0]["lost"], &rows[0]["doubled"]), (1, &1.into(), &1.into()));
}

/// Starts a benchmark, and waits until a rule holds one of its workers with a non-empty queue.
fn start_held_benchmark(server: &Server) -> std::process::Child {
    server.add_fault(Fault::hold().command("BRPOP")).unwrap();
    let mut command = redouble(&["bench", "--jobs", "9", "--workers", "1", "--url", server.url()]);
    let child = command.stderr(Stdio::piped()).spawn().unwrap();
    assert!(server.wait_held(1, IO_TIMEOUT).unwrap());
    child
}

#[test]
fn it_removes_its_keys_after_a_lost_connection() {
    let server = Server::start().unwrap();
    let child = start_held_benchmark(&server);
    server.command(["CLIENT", "KILL", "TYPE", "normal"]).unwrap();
    assert_eq!(child.wait_with_output().unwrap().status.code(), Some(2));
    assert_eq!(server.command(["DBSIZE"]).unwrap().as_int(), Some(0));
}

#[test]
fn an_interrupt_ends_it_and_names_its_keys_when_the_server_stalls() {
    let server = Server::start().unwrap();
    let child = start_held_benchmark(&server);
    server.add_fault(Fault::hold()).unwrap();
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(child.id() as i32), nix::sys::signal::SIGINT).unwrap();
    let output = child.wait_with_output().unwrap();
    let key = server.command(["RANDOMKEY"]).unwrap();
    assert_eq!(output.status.code(), Some(3));
    assert!(String::from_utf8(output.stderr).unwrap().contains(key.as_str().unwrap()));
}
