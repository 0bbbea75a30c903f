//! Workers with threads, forks, heartbeats and leases of their own, started by their usual commands.
//!
//! Every hunt begins with runs that have no fault and must pass, so each test shows that too.

use super::HuntRunner;
use crate::support::Postgres;

fn assert_crash_finding(library: &str, kind: &str) {
    let plan = format!("tests/interop/hunt/workers/{library}.toml");
    let story = HuntRunner::new([]).assert_finding(&plan, "--faults crash --jobs 1", kind);
    assert!(story.contains("!! crash"), "{story}");
}

#[test]
fn rq_fails_a_job_whose_worker_died() {
    assert_crash_finding("rq", "lost-order");
}

#[test]
fn celery_loses_a_job_between_its_pop_and_its_record() {
    assert_crash_finding("celery", "lost-order");
}

#[test]
fn bullmq_runs_a_stalled_job_again() {
    assert_crash_finding("bullmq", "duplicate-charge");
}

#[test]
fn sidekiq_loses_the_job_in_hand() {
    assert_crash_finding("sidekiq", "lost-order");
}

#[test]
fn postgres_shows_a_lost_update_and_resolves_deadlocks() {
    let database = Postgres::start();
    let runner =
        |reads: &str| HuntRunner::new([("DB_PORT", database.port.to_string()), ("READS", reads.into())]);
    let plan = "tests/interop/hunt/workers/postgres.toml";
    let story = runner("plain").assert_finding(plan, "", "lost-update");
    assert!(story.contains("SELECT balance FROM accounts WHERE id = $1 [1] -> (100)"), "{story}");
    assert!(runner("locking").assert_no_finding(plan, "", 2)["lock-wait"].as_u64().unwrap() > 1);
}
