//! The steps of `examples/checkout/README.md`.

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{MariaDb, redouble, repository};

/// Runs `redouble hunt` on `plan`, checks its exit status, and returns its JSON report.
fn hunt_checkout(plan: &str, run_count: u32, expected_status: i32) -> Value {
    let (database, output_directory) = (MariaDb::start(), TempDir::new().unwrap());
    let output = redouble()
        .args(["hunt", plan, "--json", "--runs", &run_count.to_string(), "--out"])
        .arg(output_directory.path())
        .current_dir(repository("examples/checkout"))
        .envs(database.env())
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(expected_status), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn concurrent_requests_oversell() {
    let report = hunt_checkout("bug.toml", 20, 1);
    assert!(report.to_string().contains("2 orders for 1 unit"), "{report}");
}

#[test]
fn lost_response_duplicates_the_charge() {
    let report = hunt_checkout("bug-retry.toml", 50, 1);
    assert!(report.to_string().contains("was charged 2 times"), "{report}");
}

#[test]
fn repaired_checkout_holds() {
    assert_eq!(hunt_checkout("fixed.toml", 10, 0)["verdict"], "held");
}
