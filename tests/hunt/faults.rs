//! Each fault breaks the worker that is vulnerable to it, and the order alone breaks none of them.

use crate::{Project, assert_contains, get_count};

const ONE_JOB: &str = "setup = './r RPUSH jobs a'\ncheck = 'test \"$(./r GET paid)\" = 1'";
const POP_THEN_PAY: &str = "if ./r LPOP jobs; then ./r INCR paid; fi";
const LOCKED_SUM: &str = "setup = './r SET sum 0'\ncheck = 'test $(./r GET sum) = 3'";

#[track_caller]
fn assert_broken_by(project: &Project, fault: &str, expected_lines: &[&str]) {
    project.hunt("--faults none --runs 8", 0);
    assert_contains(&project.find_story(&format!("--faults {fault}")), expected_lines);
}

fn create_locking_worker(lease_seconds: u32, poll_seconds: u32) -> String {
    format!(
        "until ./r SET lock x NX EX {lease_seconds}; do sleep {poll_seconds}; done
        sum=$(./r GET sum); sleep 20; ./r SET sum $((sum + REDOUBLE_WORKER + 1)); ./r DEL lock"
    )
}

#[test]
fn a_crash_loses_a_popped_job() {
    assert_broken_by(
        &Project::new(ONE_JOB, POP_THEN_PAY, 1),
        "crash",
        &["killed before it hears the answer", "-- starts"],
    );
}

#[test]
fn the_sweep_reaches_every_occurrence_and_says_so() {
    let top = "setup = './r RPUSH jobs 1 2 3 4 5 6 7 8 9 10'\ncheck = 'test $(./r SCARD paid) = 10'\nfaults = ['crash']";
    let create_worker = |faulty_job| {
        format!(
            "while job=$(./r LINDEX jobs 0); do
            if [ $job = {faulty_job} ]; then ./r LPOP jobs; ./r SADD paid $job; else ./r SADD paid $job; ./r LPOP jobs; fi; done"
        )
    };
    assert_contains(
        &Project::new(top, &create_worker(7), 1).find_story(""),
        &["LPOP jobs -> \"7\"\n", "crash: killed"],
    );
    let report = Project::new(top, &create_worker(0), 1).hunt("", 0);
    // Before and after each of 31 requests.
    assert_eq!((&report["single_faults"], &report["single_faults_tried"]), (&62.into(), &62.into()));
}

#[test]
fn a_lost_reply_repeats_a_retried_command() {
    let project = Project::new(ONE_JOB, "until ./r INCR paid; do :; done", 1);
    assert_broken_by(&project, "lost-reply", &["the connection drops", "INCR paid -> 2"]);
}

#[test]
fn a_lost_reply_can_be_every_reply_of_a_pipeline() {
    let project = Project::new("check = 'test \"$(./r GET c)\" != 2'", "./worker resend-pipeline", 1)
        .with_program("worker");
    assert_broken_by(&project, "lost-reply", &["before it hears any answer to its pipeline", "INCR c -> 2"]);
}

#[test]
fn a_delay_is_on_by_default_and_repeats_a_command_that_timed_out() {
    let project = Project::new(ONE_JOB, "./worker retry-on-timeout", 1).with_program("worker");
    assert_broken_by(&project, "delay", &["delay: the answer is", "INCR paid -> 2"]);
    assert!(project.hunt("--keep-going --runs 20", 1)["counts"]["delay"].as_u64().unwrap() > 0);
}

#[test]
fn a_delayed_request_takes_effect_after_its_client_has_gone() {
    let top = "check = 'test \"$(./r GET state)\" != old'";
    let project = Project::new(top, "timeout 1 ./r SET state old; ./r SET state new", 1);
    assert_broken_by(
        &project,
        "delay",
        &["delay: SET state old is", "exits with status 0", "SET state old -> OK"],
    );
}

#[test]
fn a_message_that_someone_receives_is_a_write() {
    let project = Project::new("check = 'true'\nfaults = ['crash']", "bash worker.sh", 1);
    let subscribe = "exec 3<>/dev/tcp/127.0.0.1/$REDIS_PORT; echo SUBSCRIBE news >&3; read <&3";
    project.write("worker.sh", &format!("{subscribe}; ./r PUBLISH news x"));
    assert_eq!(get_count(&project.hunt("--runs 2", 0), "crash"), 1);
}

#[test]
fn a_pause_outlasts_a_lock() {
    let project = Project::new(&format!("{LOCKED_SUM}\npause = '60s'"), &create_locking_worker(30, 1), 2);
    assert_broken_by(
        &project,
        "pause",
        &["pause: stalls", "30.001s            -- lock runs out", "goes on", "[conflict]"],
    );
}

#[test]
fn with_no_pause_key_a_pause_outlasts_any_lease() {
    let project = Project::new(LOCKED_SUM, &create_locking_worker(10_000, 100), 2);
    assert_broken_by(&project, "pause", &["10000.001s            -- lock runs out"]);
}

#[test]
fn a_pause_outlasts_a_deadline_that_is_the_value_of_a_lock() {
    let worker = "while now=$(date +%s); [ $(./r SETNX lock $((now + 5000))) = 0 ]; do
            deadline=$(./r GET lock) && [ $deadline -lt $now ] && ./r GETSET lock $((now + 5000)) && break; sleep 100
        done
        sum=$(./r GET sum); sleep 20; ./r SET sum $((sum + REDOUBLE_WORKER + 1)); ./r DEL lock";
    assert_broken_by(&Project::new(LOCKED_SUM, worker, 2), "pause", &["GETSET lock"]);
}

#[test]
fn with_no_settle_key_a_run_outlasts_any_lease() {
    let worker = "until ./r SET lock x NX EX 3000; do sleep 100; done; ./r SET paid 1; ./r DEL lock";
    assert!(get_count(&Project::new(ONE_JOB, worker, 1).hunt("--faults crash --runs 4", 0), "crash") >= 3);
}

#[test]
fn a_pause_after_a_reply_exposes_work_outside_redis() {
    let worker = "until ./r SET lock x NX EX 5; do sleep 1; done
        mkdir $REDOUBLE_DIR/inside || touch $REDOUBLE_DIR/overlap; sleep 2; rmdir $REDOUBLE_DIR/inside; ./r DEL lock";
    let project = Project::new("check = 'test ! -e $REDOUBLE_DIR/overlap'", worker, 2);
    assert_broken_by(&project, "pause", &["after it has acted on the answer"]);
}

#[test]
fn a_partition_fails_a_command_that_is_not_retried() {
    let project = Project::new(ONE_JOB, "./r INCR paid; true", 1);
    assert_broken_by(&project, "partition", &["partition: cut off for 1.000s before INCR paid"]);
}

#[test]
fn a_failover_loses_an_acknowledged_write_and_keeps_the_setup() {
    let top = "setup = './r SET seeded 1'\ncheck = './r GET seeded && ./r GET paid || { echo lost: $(./r GET seeded); false; }'";
    assert_broken_by(
        &Project::new(top, "./r INCR paid", 1),
        "failover",
        &["INCR paid -> 1", "failover: Redis", "lost: 1\n"],
    );
}

#[test]
fn a_demoted_master_keeps_its_connections_and_refuses_writes() {
    let top = "check = '! grep refused $REDOUBLE_DIR/worker-0.log'";
    let project = Project::new(top, "./worker report-readonly", 1).with_program("worker");
    assert_broken_by(
        &project,
        "failover",
        &["the old master answers READONLY", "INCR b -> (error) READONLY"],
    );
}

#[test]
fn sigterm_loses_a_job_unless_the_worker_finishes_it() {
    let project = Project::new(ONE_JOB, "sh worker.sh", 1);
    project.write("worker.sh", POP_THEN_PAY);
    assert_broken_by(&project, "term", &["gets SIGTERM", "exits with status 143"]);
    project.write("worker.sh", &format!("trap : TERM; {POP_THEN_PAY}"));
    assert!(get_count(&project.hunt("--faults term --runs 8", 0), "term") >= 4);
}

#[test]
fn a_second_crash_falls_in_code_that_only_recovery_runs() {
    let worker = "if job=$(./r LPOP hand); then ./r RPUSH jobs $job; fi
        if ./r RPOPLPUSH jobs hand; then ./r SET paid 1; ./r DEL hand; fi";
    let story = Project::new(ONE_JOB, worker, 1).find_story("--faults crash --runs 30");
    assert_contains(&story, &["LPOP hand -> \"a\""]);
    assert_eq!(story.matches("!! crash").count(), 2, "{story}");
}

#[test]
fn a_workers_own_faults_replace_the_plans() {
    let plan = format!(
        "{ONE_JOB}\nfaults = ['crash']\n[[worker]]\ncommand = '{POP_THEN_PAY}'\nfaults = []\n[[worker]]\ncommand = './r SET other 1'"
    );
    assert!(get_count(&Project::from_plan(&plan).hunt("--runs 30", 0), "crash") >= 2);
}

#[test]
fn giving_up_on_a_stalled_workers_lock_is_no_crash_loop() {
    let worker = "./r SET lock x NX || exit 1; ./r INCR paid; ./r DEL lock";
    let project = Project::new("check = 'test $(./r GET paid) = 2'", worker, 2);
    assert!(get_count(&project.hunt("--faults pause --runs 5", 0), "restart") > 9);
}

#[test]
fn a_long_running_worker_that_quits_over_a_lost_connection_starts_again() {
    let top = "check = 'test $(./r SCARD paid) = 2'\nfaults = ['lost-reply']";
    let worker = "./r SADD paid a || exit 0; ./r SADD paid b; sleep 1000";
    Project::new(top, worker, 1).hunt("--runs 3", 0);
    Project::new(top, &worker.replace("1000", "1"), 1).hunt("--runs 3", 1);
}

#[test]
fn keep_going_reports_each_kind() {
    let top = "setup = './r RPUSH jobs a'\nfaults = ['crash', 'lost-reply']
        check = 'case $(./r GET paid) in 1) ;; 2) echo \"twice: paid\"; exit 1;; *) echo \"never: paid\"; exit 1; esac'";
    let project = Project::new(top, "if ./r LPOP jobs; then until ./r INCR paid; do :; done; fi", 1);
    let report = project.hunt("--keep-going --runs 10", 1);
    let kinds: Vec<_> =
        report["findings"].as_array().unwrap().iter().map(|finding| &finding["kind"]).collect();
    assert_eq!(kinds, ["never", "twice"]);
}

#[test]
fn work_that_never_finishes_is_a_finding() {
    let top = "setup = './r RPUSH jobs a'\ncheck = 'true'\ndone = './r GET paid'";
    let project = Project::new(top, "while :; do ./r BLPOP jobs 5 && ./r INCR paid; done", 1);
    assert_broken_by(&project, "crash", &["unfinished: `done` still fails"]);
}
