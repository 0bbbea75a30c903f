//! `redouble hunt` on the examples, and on the workers of real queue libraries.

mod examples;
mod libraries;

use std::env;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{redouble, repository};

/// Hunts with some variables set, and with its own directory for traces.
struct HuntRunner {
    variables: Vec<(&'static str, String)>,
    trace_directory: TempDir,
}

/// A number that the environment may raise, for a longer check than CI has time for.
fn read_env_count(variable: &str, default: u64) -> u64 {
    env::var(variable).map_or(default, |text| text.parse().unwrap())
}

impl HuntRunner {
    fn new(variables: impl IntoIterator<Item = (&'static str, String)>) -> Self {
        Self { variables: variables.into_iter().collect(), trace_directory: TempDir::new().unwrap() }
    }

    #[track_caller]
    fn run_command(&self, command: &mut Command, expected_status: i32) -> String {
        let output =
            command.envs(self.variables.clone()).env("PYTHONDONTWRITEBYTECODE", "1").output().unwrap();
        let (stdout, stderr) =
            (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        assert_eq!(output.status.code(), Some(expected_status), "{command:?}\n{stdout}\n{stderr}");
        stdout.into_owned()
    }

    #[track_caller]
    fn run_hunt(&self, plan: &str, flags: &str, expected_status: i32) -> Value {
        let mut command = redouble();
        command.arg("hunt").arg(repository(plan)).arg("--json").arg("--out").arg(self.trace_directory.path());
        serde_json::from_str(&self.run_command(command.args(flags.split_whitespace()), expected_status))
            .unwrap()
    }

    /// Expects a finding of this kind within 40 runs, which replays. Returns the replay's story.
    #[track_caller]
    fn assert_finding(&self, plan: &str, flags: &str, kind: &str) -> String {
        let report =
            self.run_hunt(plan, &format!("--runs 40 --seed {} {flags}", read_env_count("HUNT_SEED", 0)), 1);
        assert_eq!(report["findings"][0]["kind"], kind);
        let trace = report["findings"][0]["trace"].as_str().unwrap();
        let mut story = String::new();
        for _ in 0..read_env_count("HUNT_REPLAYS", 1) {
            story = self.run_command(redouble().args(["replay", trace]), 1);
            assert!(story.contains(&format!("\n{kind}: ")), "{story}");
        }
        story
    }

    /// Expects no finding and no caveat. Returns how often each fault was injected.
    #[track_caller]
    fn assert_no_finding(&self, plan: &str, flags: &str, runs: u64) -> Value {
        let runs = read_env_count("HUNT_RUNS", runs);
        let mut report = self.run_hunt(
            plan,
            &format!("--runs {runs} --seed {} {flags}", read_env_count("HUNT_SEED", 0)),
            0,
        );
        assert_eq!((&report["runs"], &report["caveats"]), (&runs.into(), &serde_json::json!([])));
        report["counts"].take()
    }
}
