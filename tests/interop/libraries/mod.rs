//! Real queue libraries, each put through plain, retried, delayed and failing jobs.

use std::process::Command;

use crate::support::{Server, repository, run};

/// Runs a program against Redis and against redouble. Both must make it print `expected`.
fn check(interpreter: &str, program: &str, expected: &[&str]) {
    let mut redis = Command::new("redis-server");
    let servers = [
        ("Redis", Server::start(redis.args(["--save", "", "--bind", "127.0.0.1"]))),
        ("redouble", Server::redouble()),
    ];
    std::thread::scope(|scope| {
        for (name, server) in &servers {
            scope.spawn(move || {
                let output = run(Command::new("timeout")
                    .args(["--kill-after=5", "90", interpreter, program])
                    .envs(server.redis_env())
                    .env("PYTHONDONTWRITEBYTECODE", "1")
                    .current_dir(repository("tests/interop/libraries")));
                assert_eq!(output.lines().collect::<Vec<_>>(), expected, "{program} against {name}");
            });
        }
    });
}

#[test]
fn laravel_queue_locks_and_limiters() {
    let each = [
        "queued: 23",
        "ran: 20 plain, flaky on attempt 2, then delayed",
        "failed: broken after 3 attempts",
        "abandoned job came back on attempt 2",
        "lock: true false false true",
        "throttle: ok ok refused",
        "funnel: ok refused",
    ];
    check("php", "laravel.php", &[each, each].concat());
}

#[test]
fn bullmq() {
    check(
        "node",
        "bullmq.js",
        &[
            "order: urgent normal delayed",
            "sum of 20 results: 380",
            "flaky: done on attempt 2",
            "broken: always fails",
            "flow: 2 4",
            "same id added once: true",
            "completed 27, failed 1, waiting 0",
        ],
    );
}

#[test]
fn celery() {
    check(
        "python3",
        "celery_app.py",
        &[
            "sum of 20 results: 380",
            "flaky: done on attempt 2",
            "delayed: 14",
            "broken: always fails",
            "chord: 12",
            "chain: 20",
        ],
    );
}

#[test]
fn rq() {
    check(
        "python3",
        "rq_app.py",
        &[
            "sum of 20 results: 380",
            "flaky: done on attempt 2",
            "delayed: 14",
            "dependent: 10",
            "finished 23, failed 1, queued 0",
        ],
    );
}

#[test]
fn sidekiq() {
    check(
        "ruby",
        "sidekiq_app.rb",
        &[
            "before: 22 enqueued, 1 scheduled",
            "sum of 20 results: 380",
            "flaky: done on attempt 2",
            "delayed: 14",
            "after: 24 processed, 2 failed, 1 dead, 0 enqueued",
        ],
    );
}
