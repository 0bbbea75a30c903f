//! Races that need no fault, invariants, replay, and determinism.

use std::io::Write;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use crate::{Project, assert_contains, get_trace_path};

pub const COUNTER: &str = r#"
setup = "./r SET sum 0 && ./r RPUSH jobs a b c"
check = 'test $(./r GET sum) = 3 || { echo "lost-update: the sum is $(./r GET sum)"; exit 1; }'
faults = []"#;
pub const RACY: &str = "while ./r LPOP jobs; do ./r SET sum $(($(./r GET sum) + 1)); done";
pub const ATOMIC: &str = "while ./r LPOP jobs; do ./r INCR sum; done";
const ADD_ONE: &str = "./r SET sum $(($(./r GET sum) + 1))";
const SUM_IS_TWO: &str = "setup = './r SET sum 0'\ncheck = 'test $(./r GET sum) = 2'\nfaults = []";

#[test]
fn a_race_is_announced_then_shrunk_to_two_workers() {
    let project = Project::new(COUNTER, RACY, 4);
    assert_contains(&project.run("hunt plan.toml").stderr, &["found lost-update: the sum is"]);
    assert!(!project.run("hunt plan.toml --json").stderr.contains("found"));
    let story = project.find_story("");
    assert_contains(
        &story,
        &["worker 1  GET sum", "worker 0  | a", "SET sum 1 -> OK  [conflict]", "lost-update: the sum is"],
    );
    assert!(!story.contains("worker 2"), "{story}");
}

#[test]
fn a_trace_is_a_regression_test() {
    let project = Project::new(COUNTER, "sh worker.sh", 2);
    project.write("worker.sh", RACY);
    let replay = format!("replay {}", get_trace_path(&project.hunt("", 1)));
    let report: serde_json::Value =
        serde_json::from_str(&project.run(&format!("{replay} --json")).stdout).unwrap();
    assert_contains(report["findings"][0]["story"].as_str().unwrap(), &["GET sum"]);
    assert_contains(report["findings"][0]["detail"].as_str().unwrap(), &["the sum is"]);
    project.write("worker.sh", ATOMIC);
    let result = project.run(&replay);
    assert_eq!(result.status, 0);
    assert_contains(&result.stderr, &["at step 3", "worker 0 was to send GET sum, but it sent INCR sum"]);
}

#[test]
fn the_clock_stops_while_a_debugged_worker_reads_the_terminal() {
    let worker = "./r SET lock x PX 100; read -r answer; echo got $answer; ./r GET lock && ./r SET held 1";
    let project = Project::new("check = 'echo held: $(./r GET held); false'", worker, 1);
    let mut replay =
        project.create_command(&format!("replay {} --debug 0", get_trace_path(&project.hunt("", 1))));
    let mut child = replay.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    thread::sleep(Duration::from_millis(500));
    child.stdin.take().unwrap().write_all(b"continue\n").unwrap();
    assert_contains(
        &String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap(),
        &["got continue\n", "held: 1\n"],
    );
}

#[test]
fn a_seed_gives_the_same_digest_with_any_number_of_jobs() {
    let project = Project::new(COUNTER, ATOMIC, 3);
    let compute_digest =
        |flags| project.hunt(&format!("--runs 40 {flags}"), 0)["digest"].as_str().unwrap().to_owned();
    assert_eq!(compute_digest("--jobs 1"), compute_digest("--jobs 3"));
    assert_ne!(compute_digest("--jobs 1"), compute_digest("--seed 99"));
}

#[test]
fn a_hunt_that_finds_nothing_says_how_much_it_tried() {
    let result = Project::new(COUNTER, ATOMIC, 2).run("hunt plan.toml --runs 3 --faults pause");
    assert_contains(
        &result.stdout,
        &[
            "nothing found. Runs: 3.",
            "pause 2",
            "Tried 2 of the 16 positions",
            "Other orders and faults remain",
        ],
    );
}

#[test]
fn copies_that_each_have_a_part_to_play_are_all_kept() {
    let top = "setup = './r SET sum 0'\ncheck = 'test $(./r GET sum) = 3'\nfaults = []";
    assert_contains(&Project::new(top, ADD_ONE, 3).find_story(""), &["worker 2", "check-failed"]);
}

#[test]
fn a_race_within_one_worker_is_a_finding() {
    let top = SUM_IS_TWO.replace("= 2'", "= 2 || { echo lost-update: sum; false; }'");
    assert_contains(
        &Project::new(&top, &format!("{ADD_ONE} & {ADD_ONE}; wait"), 1).find_story(""),
        &["lost-update"],
    );
}

#[test]
fn handlers_that_start_5_ms_apart_can_race() {
    Project::new(SUM_IS_TWO, "./worker late-thread", 1).with_program("worker").hunt("--runs 10", 1);
}

#[test]
fn workers_that_are_out_of_step_meet_at_the_write() {
    let worker =
        format!("for read in $(seq $((REDOUBLE_WORKER * 30))); do ./r GET other:$read; done; {ADD_ONE}");
    assert_eq!(Project::new(SUM_IS_TWO, &worker, 2).hunt("--runs 2", 1)["findings"][0]["faults"], 0);
}

#[test]
fn an_invariant_marks_the_write_or_expiry_that_breaks_it() {
    let create_top = |condition| {
        format!(
            "setup = './r SET stock 1'\ncheck = 'true'\nfaults = []\n[[invariant]]\nname = 'negative'\nlua = \"return {condition}\""
        )
    };
    let non_negative = create_top("tonumber(redis.call('GET', 'stock')) >= 0");
    let story =
        Project::new(&non_negative, "test $(./r DECR stock) -ge 0 || ./r INCR stock", 2).find_story("");
    assert_contains(&story, &[">> 0.000s  worker 1  DECR stock -> -1", "negative: the invariant is false"]);
    let story =
        Project::new(&create_top("redis.call('EXISTS', 'stock')"), "./r PEXPIRE stock 50; sleep 1", 1)
            .find_story("");
    assert_contains(&story, &[">> 0.051s            -- stock runs out"]);
}

#[test]
fn a_story_shows_the_writes_inside_a_script() {
    let worker = "./r EVAL \"'redis.call([[INCR]], [[paid]]) return 1'\" 0";
    let story = Project::new("check = 'echo paid: once; false'", worker, 1).find_story("");
    assert_contains(&story, &["-> 1 (writes: INCR paid)"]);
}

#[test]
fn a_process_from_a_snapshot_has_its_own_threads_and_pipes() {
    let top = "check = 'test $(./r GET relayed:1) -ge 2'\nfaults = ['crash']";
    let report = Project::new(top, "./worker slow-start", 2).with_program("worker").hunt("--runs 20", 0);
    assert!(report["distinct_schedules"].as_u64().unwrap() > 8, "{report}");
}
