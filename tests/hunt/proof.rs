//! `redouble prove PLAN.toml`.

use redouble_hunt::{Plan, ProofOptions, prove};
use redouble_sim::report::{Report, ScheduleCount, Verdict};

use crate::order::{ATOMIC, COUNTER, RACY};
use crate::{Project, assert_contains};

/// Searches with no preliminary hunt, so that every finding is the exhaustive search's own.
fn search_exhaustively(project: &Project, max_faults: u32, uses_real_runs: bool) -> Report {
    let plan = Plan::load(&project.get_path().join("plan.toml")).unwrap();
    prove(
        plan,
        &ProofOptions { max_faults, uses_real_runs, skips_hunt: true, ..ProofOptions::default() },
        &|_| {},
    )
    .unwrap()
}

#[track_caller]
fn assert_incomplete(project: &Project, flags: &str, expected: &str) {
    assert_contains(project.search("prove", flags, 3)["stopped"].as_str().unwrap(), &[expected]);
}

#[test]
fn a_proof_states_its_bounds_and_counts_every_schedule() {
    let project = Project::new("check = 'true'\nfaults = []", "./r INCR a; ./r INCR a; ./r INCR a", 2);
    // The interleavings of two sequences of three.
    assert_contains(
        &project.run("prove plan.toml").stdout,
        &["proved", "2 x worker; no fault", "Schedules: 20.", "Assumptions:"],
    );
}

#[test]
fn a_counterexample_is_an_ordinary_trace() {
    let project = Project::new(COUNTER, RACY, 2);
    assert_contains(&project.replay_finding(&project.search("prove", "", 1)), &["lost-update"]);
    assert_eq!(Project::new(COUNTER, ATOMIC, 2).search("prove", "", 0)["verdict"], "proved");
}

#[test]
fn the_memoised_search_reaches_the_same_final_states_as_real_runs() {
    for (worker, faults, count) in [
        ("./r SET sum $(($(./r GET sum) + REDOUBLE_WORKER + 1))", "", 2),
        ("./r RPUSH log $REDOUBLE_WORKER", "'crash', 'lost-reply'", 2),
        ("./r SET lock $REDOUBLE_WORKER NX PX 500 || exit 0; sleep 0.2; ./r INCR sum", "'pause'", 2),
        ("./r INCR sum; timeout 1 ./r INCR sum; true", "'delay', 'failover', 'partition', 'term'", 1),
    ] {
        let project = Project::new(
            &format!("setup = './r SET sum 0'\ncheck = 'true'\nfaults = [{faults}]"),
            worker,
            count,
        );
        let [memoised, real] =
            [false, true].map(|uses_real_runs| search_exhaustively(&project, 1, uses_real_runs));
        assert_eq!(
            (memoised.verdict, real.verdict),
            (Verdict::Proved, Verdict::Proved),
            "{worker}: {:?}",
            real.incomplete_reason
        );
        assert_eq!(memoised.digest, real.digest, "{worker}");
        let (memoised, real) = (memoised.proof.unwrap(), real.proof.unwrap());
        assert!(memoised.outcomes == real.outcomes && real.outcomes > 2, "{worker}: {}", real.outcomes);
        assert!(matches!(real.schedules, Some(ScheduleCount::Finite(4..))), "{worker}");
    }
}

#[test]
fn the_search_itself_finds_the_bug_of_each_fault() {
    let one_job = "setup = './r RPUSH jobs a'\ncheck = 'test \"$(./r GET paid)\" = 1'";
    let pop_then_pay = "if ./r LPOP jobs; then ./r INCR paid; fi";
    let locked =
        "until ./r SET lock x NX EX 3; do sleep 1; done; ./r GET paid || ./r INCR paid; ./r DEL lock";
    for (fault, worker, count) in [
        ("crash", pop_then_pay, 1),
        ("term", pop_then_pay, 1),
        ("failover", pop_then_pay, 1),
        ("partition", pop_then_pay, 1),
        ("lost-reply", "until ./r INCR paid; do :; done", 1),
        ("delay", "timeout 1 ./r INCR paid || ./r INCR paid", 1),
        ("pause", locked, 2),
    ] {
        let project = Project::new(&format!("{one_job}\nfaults = ['{fault}']"), worker, count);
        assert_eq!(search_exhaustively(&project, 0, false).verdict, Verdict::Proved, "{fault}");
        let report = search_exhaustively(&project, 1, false);
        assert_eq!((report.verdict, report.findings[0].faults), (Verdict::Violated, 1), "{fault}");
    }
}

#[test]
fn a_long_running_worker_with_blocking_reads_and_restarts_is_proved() {
    let top = "setup = './r RPUSH jobs a b'\ncheck = 'test $(./r SCARD paid) = 2'\nfaults = ['crash', 'lost-reply']\nsettle = '30s'";
    let worker = "while :; do if job=$(./r LINDEX hand 0 || ./r BRPOPLPUSH jobs hand 5); then ./r SADD paid $job && ./r DEL hand; fi; done";
    assert_eq!(Project::new(top, worker, 1).search("prove", "--max-faults 1", 0)["faults_covered"], 1);
}

#[test]
fn state_in_a_file_is_never_memoised() {
    // The second worker to write fails only if the first wrote the file before.
    let top = "check = '! ./r GET late'\nfaults = []";
    let worker = "./r GET a; ./r GET b; if [ $REDOUBLE_WORKER = 0 ]; then ./r GET c; touch $REDOUBLE_DIR/flag
        elif [ -e $REDOUBLE_DIR/flag ]; then ./r GET d; else ./r GET e; test -e $REDOUBLE_DIR/flag && ./r SET late 1; fi; ./r INCR done";
    let report = search_exhaustively(
        &Project::new(&top.replace("late'", "late || { echo late: flag; false; }'"), worker, 2),
        0,
        false,
    );
    assert_eq!(report.verdict, Verdict::Violated);
    let worker = "for step in $(seq 20); do ./r INCR a; echo >> $REDOUBLE_DIR/log; done";
    assert_incomplete(&Project::new(top, worker, 2), "--max-time 2", "writes the file $REDOUBLE_DIR/log");
}

#[test]
fn randomness_is_accepted_only_as_a_label() {
    let create_project =
        |worker| Project::new("check = 'true'\nfaults = []", worker, 2).with_program("worker");
    create_project("./worker token").search("prove", "", 0);
    assert_incomplete(&create_project("./worker coin"), "", "depends on random numbers");
    assert_incomplete(
        &create_project("./worker rare-branch"),
        "",
        "draws a random number that appears in no request",
    );
    assert_incomplete(&create_project("./r SADD s a b c; ./r SPOP s"), "", "the reply to spop is random");
}

#[test]
fn a_worker_that_is_not_deterministic_is_not_proved() {
    let worker = "./r SET id $(cat /proc/sys/kernel/random/uuid); ./r INCR a";
    assert_incomplete(&Project::new("check = 'true'\nfaults = []", worker, 2), "", "deterministic");
}

#[test]
fn a_limit_says_how_far_the_search_got() {
    let project = Project::new("check = 'true'", "for step in 1 2 3 4; do ./r INCR a; done", 2);
    let result = project.run("prove plan.toml --max-faults 20 --max-time 6");
    assert_eq!(result.status, 3);
    assert_contains(&result.stdout, &["incomplete", "time limit", "Covered: "]);
}
