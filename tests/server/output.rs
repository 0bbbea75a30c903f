//! Results are never dropped, whichever output fails.

use std::fs;

use tempfile::TempDir;

use crate::support::{finish, redouble};

const FAILING_SEARCH: &str = "sim no-lock --scenario two-orders --faults none --runs 20";

fn run_in(directory: &TempDir, line: &str) -> (i32, String) {
    finish(redouble(&Vec::from_iter(line.split(' '))).current_dir(directory).env("TMPDIR", directory.path()))
}

fn find_trace_path(output: &str) -> &str {
    output.lines().find_map(|line| line.trim().strip_prefix("redouble replay ")).expect(output)
}

#[test]
fn a_finding_is_saved_elsewhere_if_out_is_unwritable() {
    let directory = TempDir::new().unwrap();
    let (status, output) = run_in(&directory, &format!("{FAILING_SEARCH} --out /dev/null/traces"));
    assert!(status == 1 && output.contains("cannot write /dev/null/traces"), "{output}");
    assert_eq!(run_in(&directory, &format!("replay {}", find_trace_path(&output))).0, 1);
}

#[test]
#[cfg(target_os = "linux")]
fn a_failed_write_is_an_error() {
    let full_device = fs::File::create("/dev/full").unwrap();
    let (status, output) = finish(redouble(&["sim", "ledger", "--runs", "2", "--json"]).stdout(full_device));
    assert!(status == 2 && output.contains("cannot write to standard output"), "{output}");
    let directory = TempDir::new().unwrap();
    assert_eq!(run_in(&directory, "sim ledger --runs 2 --junit /dev/full").0, 2);
    let (status, output) = run_in(&directory, &format!("{FAILING_SEARCH} --junit /dev/full"));
    assert!(status == 1 && output.contains("double-spend") && output.contains("cannot write"), "{output}");
}

#[test]
fn an_output_never_overwrites_an_input() {
    let directory = TempDir::new().unwrap();
    let output = run_in(&directory, FAILING_SEARCH).1;
    let trace = find_trace_path(&output);
    let original = fs::read(directory.path().join(trace)).unwrap();
    fs::hard_link(directory.path().join(trace), directory.path().join("link")).unwrap();
    for line in [format!("replay {trace} --html link"), format!("hunt {trace} --junit ./{trace}")] {
        let (status, output) = run_in(&directory, &line);
        assert!(status == 2 && output.contains("would overwrite"), "{output}");
    }
    assert_eq!(fs::read(directory.path().join(trace)).unwrap(), original);
}

#[test]
fn the_junit_report_agrees_with_the_exit_status() {
    let directory = TempDir::new().unwrap();
    for (designs, expected_status) in [("", 0), (" ledger no-lock", 1)] {
        let line = format!("sim{designs} --scenario two-orders --faults none --runs 20 --junit report.xml");
        assert_eq!(run_in(&directory, &line).0, expected_status);
        let report = fs::read_to_string(directory.path().join("report.xml")).unwrap();
        assert_eq!(report.contains("<failure"), expected_status == 1, "{report}");
    }
}
