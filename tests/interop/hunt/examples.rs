//! Each example's bug is found and is what the simulator finds in that design, and each repair holds.

use super::HuntRunner;
use crate::support::{MariaDb, redouble, repository};

impl HuntRunner {
    /// The example's bug under `faults`, and the same finding in the simulator's `design`.
    #[track_caller]
    fn assert_same_finding(&self, example: &str, design: &str, faults: &str, kind: &str) -> String {
        let mut sim = redouble();
        sim.args(["sim", design, "--json", "--faults", faults, "--out"]).arg(self.trace_directory.path());
        let report = self.run_command(&mut sim, 1);
        assert!(report.contains(&format!("\"kind\":\"{kind}\"")), "{report}");
        self.assert_finding(&format!("examples/{example}/bug.toml"), &format!("--faults {faults}"), kind)
    }

    /// Replays the trace that release 0.1.0 saved for the example's bug.
    #[track_caller]
    fn assert_released_trace_replays(&self, example: &str, kind: &str) {
        let trace = format!("tests/data/traces-v1/hunt/examples/{example}.json");
        let story = self.run_command(redouble().current_dir(repository("")).args(["replay", &trace]), 1);
        assert!(story.contains(&format!("\n{kind}: ")), "{story}");
    }

    #[track_caller]
    fn assert_repaired(&self, example: &str, runs: u64) {
        let counts = self.assert_no_finding(&format!("examples/{example}/fixed.toml"), "", runs);
        assert!(counts["crash"].as_u64().unwrap() > 0 && counts["pause"].as_u64().unwrap() > 0, "{counts}");
    }
}

fn with_database(test: impl Fn(&HuntRunner)) {
    let database = MariaDb::start();
    test(&HuntRunner::new(database.env()));
}

#[test]
fn php_lock() {
    with_database(|runner| {
        let story = runner.assert_same_finding("php-lock", "user-lock", "pause", "double-spend");
        assert_eq!(
            story.matches("SELECT balance FROM accounts WHERE id = 1 -> (100000)").count(),
            2,
            "{story}"
        );
        assert!(story.contains("lock:user:1 runs out"), "{story}");
        runner.assert_same_finding("php-lock", "user-lock", "crash", "lost-order");
        runner.assert_released_trace_replays("php-lock", "double-spend");
        runner.assert_repaired("php-lock", 25);
    });
}

#[test]
fn laravel() {
    with_database(|runner| {
        let story = runner.assert_same_finding("laravel", "ordered-rows", "crash", "duplicate-charge");
        assert!(story.contains("UPDATE accounts SET balance = ? WHERE id = ? [40000, 1]"), "{story}");
        runner.assert_released_trace_replays("laravel", "duplicate-charge");
        runner.assert_repaired("laravel", 12);
    });
}

#[test]
fn php_stream() {
    with_database(|runner| {
        runner.assert_same_finding("php-stream", "stream-group", "crash", "lost-order");
        runner.assert_no_finding("examples/php-stream/bug.toml", "--faults term", 8);
        runner.assert_repaired("php-stream", 20);
    });
}

#[test]
fn php_ledger() {
    with_database(|runner| {
        runner.assert_same_finding("php-ledger", "ledger-no-sweeper", "failover", "lost-order");
        runner.assert_released_trace_replays("php-ledger", "lost-order");
        runner.assert_repaired("php-ledger", 30);
    });
}

#[test]
fn python() {
    let runner = HuntRunner::new([]);
    runner.assert_same_finding("python", "no-lock", "none", "double-spend");
    runner.assert_repaired("python", 10);
}

#[test]
fn node() {
    let runner = HuntRunner::new([]);
    runner.assert_same_finding("node", "stream-reclaim", "crash", "duplicate-charge");
    runner.assert_repaired("node", 10);
}
