//! A hunt passes only if it has tested something, touches no other Redis, and leaks no password.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use redouble_server::Server;

use crate::{Project, assert_contains, get_count, get_trace_path, run_command};

#[track_caller]
fn assert_incomplete(project: &Project, expected: &str) {
    assert_contains(project.hunt("--runs 3", 3)["stopped"].as_str().unwrap(), &[expected]);
}

#[test]
fn a_hunt_with_no_write_is_incomplete() {
    assert_incomplete(
        &Project::new("setup = './r RPUSH jobs a'\ncheck = 'true'", "./r LPOP app:jobs; true", 2),
        "no worker wrote anything",
    );
}

#[test]
fn a_worker_that_never_connects_makes_it_incomplete() {
    let project =
        Project::new("check = 'true'\n[[worker]]\ncommand = 'echo usage: worker QUEUE'", "./r INCR a", 1);
    assert_incomplete(&project, "worker 0 (line 3) never connected");
}

#[test]
fn a_server_from_setup_that_writes_makes_it_incomplete() {
    assert_incomplete(
        &Project::new("setup = '(sleep 1; ./r INCR b) &'\ncheck = 'true'", "./r INCR a; sleep 2", 1),
        "writes outside the schedule",
    );
}

#[test]
fn a_failure_that_does_not_replay_is_no_finding() {
    let top = "check = 'echo >> runs; test $(wc -l < runs) != 3'\nparallel = false";
    let report = Project::new(top, "./r INCR sum", 1).hunt("--runs 3 --faults none", 3);
    assert_eq!((get_count(&report, "unconfirmed"), &report["verdict"]), (1, &"incomplete".into()));
}

#[test]
fn a_connection_to_another_redis_is_cut_before_its_first_command() {
    let other = Server::start().unwrap();
    let command = format!("OTHER_PORT={} ./r INCR a", other.address().unwrap().port());
    for (setup, worker, check, expected) in [
        ("true", &*command, "true", "worker 0 connects to"),
        (&command, "./r INCR a", "true", "`setup` connects to"),
        ("true", "./r INCR a", &command, "`check` connects to"),
    ] {
        let result =
            Project::new(&format!("setup = '{setup}'\ncheck = '{check}'"), worker, 1).run("hunt plan.toml");
        assert_eq!(result.status, 2);
        assert_contains(&result.stderr, &[expected, "a Redis server that the plan did not start"]);
    }
    assert!(other.command(["GET", "a"]).unwrap().is_null());
}

#[test]
fn inherited_urls_lead_to_the_hunts_server() {
    let project =
        Project::new("check = './r GET a'", "port=${BROKER_URL##*:}; OTHER_PORT=${port%/3} ./r INCR a", 1);
    let result = run_command(
        project.create_command("hunt plan.toml --runs 1").env("BROKER_URL", "redis://127.0.0.1:1/3"),
    );
    assert_eq!(result.status, 0, "{}", result.stderr);
    assert_contains(&result.stderr, &["redirected to the test server: BROKER_URL"]);
}

#[test]
fn passwords_stay_out_of_stories_traces_and_reports() {
    let project = Project::new("check = 'echo leak: mysql://root:SECRET@db; false'", "bash worker.sh", 1);
    let commands = "'ACL SETUSER app on >SECRET' MULTI 'AUTH SECRET' 'INCR a' EXEC 'CONFIG SET masterauth SECRET' \
                    'CONFIG GET masterauth' 'SET url redis://:SECRET@host' 'GET url' 'ECHO end'";
    let worker = format!(
        "exec 3<>/dev/tcp/127.0.0.1/$REDIS_PORT; printf '%s\\n' {commands} >&3; grep -q end <&3; echo amqp://u:SECRET@h"
    );
    project.write("worker.sh", &worker);
    let report = project.hunt("--junit junit.xml", 1);
    let story = project.run(&format!("replay {} --html page.html", get_trace_path(&report))).stdout;
    assert_contains(&story, &["ACL SETUSER", "GET url", "amqp://u:"]);
    let files = [get_trace_path(&report), "junit.xml", "page.html"]
        .map(|name| fs::read_to_string(project.get_path().join(name)).unwrap());
    for text in files.iter().chain([&story, &report.to_string()]) {
        assert!(!text.contains("SECRET"), "{text}");
    }
}

#[test]
fn long_output_from_check_keeps_the_kind() {
    let project = Project::new("check = 'echo oversell: 2; seq 100000; false'", "./r INCR a", 1);
    assert_eq!(project.hunt("", 1)["findings"][0]["kind"], "oversell");
}

/// A slow service in a protocol that no gate can read, which answers each line with `+done`.
fn start_service() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let _ = BufReader::new(&client).read_until(b'\n', &mut Vec::new());
            thread::sleep(Duration::from_millis(50));
            let _ = (&client).write_all(b"+done\r\n");
        }
    });
    port
}

#[test]
fn any_other_service_is_scheduled_and_waited_for_with_or_without_a_gate() {
    let port = start_service();
    let worker = format!(
        "./r SET lock x PX 20; OTHER_PORT={port} ./r ask && ./r GET lock && ./r SET answered 1; true"
    );
    for gate in [String::new(), format!("[[gate]]\nname = 'DB'\nupstream = '127.0.0.1:{port}'")] {
        let project = Project::new(&format!("check = './r GET answered'\n{gate}"), &worker, 1);
        assert_eq!(project.hunt("--runs 1", 0)["round_trips"], 4);
        assert_contains(&project.find_story("--faults lost-reply"), &["that cannot be read)", "lost-reply"]);
    }
}
