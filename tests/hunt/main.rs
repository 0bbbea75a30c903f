//! `redouble hunt`, `prove` and `replay` from the outside, on workers that are shell scripts around small C programs.
#![cfg(target_os = "linux")]

mod cleanup;
mod clock;
mod conformance;
mod evidence;
mod faults;
mod http;
mod invalid_plans;
mod order;
mod proof;
mod released_traces;
mod virtual_clock;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use serde_json::Value;
use tempfile::TempDir;

/// A directory with a plan, in which `./r ARG...` sends a Redis command.
struct Project(TempDir);

struct CommandResult {
    status: i32,
    stdout: String,
    stderr: String,
}

/// Compiles `programs/NAME.c` statically, once for all tests.
fn compile_program(name: &'static str) -> PathBuf {
    static PROGRAMS: LazyLock<Mutex<HashMap<&str, PathBuf>>> = LazyLock::new(Mutex::default);
    let compile = || {
        let source = format!("{}/tests/hunt/programs/{name}.c", env!("CARGO_MANIFEST_DIR"));
        // Another test process may be running its own copy.
        let directory = Path::new(env!("CARGO_TARGET_TMPDIR"));
        let (temporary, program) =
            (directory.join(format!("{name}.{}", std::process::id())), directory.join(name));
        assert!(
            Command::new("cc")
                .args([&source, "-static", "-pthread", "-o"])
                .arg(&temporary)
                .status()
                .unwrap()
                .success()
        );
        fs::rename(temporary, &program).unwrap();
        program
    };
    PROGRAMS.lock().unwrap().entry(name).or_insert_with(compile).clone()
}

impl Project {
    /// `top` holds the plan's own keys, and `worker` is the command of its `count` workers.
    fn new(top: &str, worker: &str, count: usize) -> Self {
        Self::from_plan(&format!("{top}\n[[worker]]\ncommand = '''{worker}'''\ncount = {count}\n"))
    }

    fn from_plan(plan: &str) -> Self {
        let project = Self(TempDir::new().unwrap());
        fs::create_dir(project.get_path().join("scratch")).unwrap();
        std::os::unix::fs::symlink(compile_program("client"), project.get_path().join("r")).unwrap();
        project.write("plan.toml", plan);
        project
    }

    fn with_program(self, name: &'static str) -> Self {
        std::os::unix::fs::symlink(compile_program(name), self.get_path().join(name)).unwrap();
        self
    }

    fn get_path(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.get_path().join(name), text).unwrap();
    }

    fn create_command(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_redouble"));
        command.args(args.split_whitespace()).current_dir(self.get_path());
        command.env("TMPDIR", self.get_path().join("scratch")).env_remove("OTHER_PORT");
        command
    }

    fn run(&self, args: &str) -> CommandResult {
        run_command(&mut self.create_command(args))
    }

    /// Runs `hunt` or `prove`, and returns the report if the status is as expected.
    #[track_caller]
    fn search(&self, subcommand: &str, flags: &str, expected_status: i32) -> Value {
        let result = self.run(&format!("{subcommand} plan.toml --json {flags}"));
        assert_eq!(result.status, expected_status, "{}{}", result.stdout, result.stderr);
        serde_json::from_str(&result.stdout).unwrap()
    }

    #[track_caller]
    fn hunt(&self, flags: &str, expected_status: i32) -> Value {
        self.search("hunt", flags, expected_status)
    }

    /// Replays the report's first finding, and returns the story.
    #[track_caller]
    fn replay_finding(&self, report: &Value) -> String {
        let replay = self.run(&format!("replay {}", get_trace_path(report)));
        assert_eq!((replay.status, replay.stderr.as_str()), (1, ""), "{}", replay.stdout);
        replay.stdout
    }

    /// Hunts until there is a finding, and returns its replay's story.
    #[track_caller]
    fn find_story(&self, flags: &str) -> String {
        self.replay_finding(&self.hunt(flags, 1))
    }
}

fn run_command(command: &mut Command) -> CommandResult {
    let output = command.output().unwrap();
    let decode = |bytes| String::from_utf8(bytes).unwrap();
    CommandResult {
        status: output.status.code().unwrap(),
        stdout: decode(output.stdout),
        stderr: decode(output.stderr),
    }
}

fn get_trace_path(report: &Value) -> &str {
    report["findings"][0]["trace"].as_str().unwrap()
}

fn get_count(report: &Value, name: &str) -> u64 {
    report["counts"][name].as_u64().unwrap()
}

#[track_caller]
fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from:\n{text}");
    }
}
