//! No process and no scratch file outlives a hunt.

use std::fs;
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{Project, get_count};

/// Leaves a process with no parent, in a session of its own, that ignores SIGTERM.
const DAEMON: &str = "(trap '' TERM; setsid sleep 100000 &)";

fn count_processes(project: &Project) -> usize {
    let directory = project.get_path().canonicalize().unwrap();
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries.filter(|entry| fs::read_link(entry.path().join("cwd")).is_ok_and(|cwd| cwd == directory)).count()
}

fn count_scratch_files(project: &Project) -> usize {
    fs::read_dir(project.get_path().join("scratch")).unwrap().count()
}

fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline);
        sleep(Duration::from_millis(5));
    }
}

/// Returns once the hunt, a worker and its daemon are running.
fn start_endless_hunt(project: &Project) -> Child {
    let hunt = project.create_command("hunt plan.toml").stdout(Stdio::null()).spawn().unwrap();
    wait_until(|| project.get_path().join("started").exists() && count_processes(project) >= 3);
    hunt
}

fn create_endless_project() -> Project {
    Project::new("check = 'true'", &format!("{DAEMON}; touch started; while :; do :; done"), 2)
}

#[test]
fn a_crash_kills_children_that_left_the_group() {
    let top = "check = 'test $(./r GET late) = 1'\nfaults = ['crash']";
    let worker = "(setsid sh -c 'sleep 5; ./r INCR late' &); ./r INCR early";
    assert_eq!(get_count(&Project::new(top, worker, 1).hunt("--runs 2", 0), "crash"), 1);
}

#[test]
fn nothing_is_left_after_the_end_or_a_timeout() {
    for (rest, timeout, expected_status) in [("./r INCR a", "60s", 0), ("while :; do :; done", "2s", 2)] {
        let top = format!("setup = \"{DAEMON}\"\ncheck = \"{DAEMON}\"\ntimeout = '{timeout}'");
        let project = Project::new(&top, &format!("{DAEMON}; touch started; {rest}"), 2);
        assert_eq!(project.run("hunt plan.toml --runs 3").status, expected_status);
        assert!(project.get_path().join("started").exists());
        assert_eq!((count_processes(&project), count_scratch_files(&project)), (0, 0));
    }
}

#[test]
fn nothing_is_left_after_a_signal() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let project = create_endless_project();
        let mut hunt = start_endless_hunt(&project);
        kill(Pid::from_raw(hunt.id() as i32), signal).unwrap();
        assert_eq!(
            (hunt.wait().unwrap().code(), count_processes(&project), count_scratch_files(&project)),
            (Some(3), 0, 0)
        );
    }
}

#[test]
fn the_next_hunt_removes_the_directory_of_a_killed_one_and_not_of_a_live_one() {
    let project = create_endless_project();
    let mut hunt = start_endless_hunt(&project);
    project.write("other.toml", "check = 'true'\n[[worker]]\ncommand = './r INCR a'");
    let run_other_hunt = || assert_eq!(project.run("hunt other.toml --runs 1").status, 0);
    run_other_hunt();
    assert_eq!(count_scratch_files(&project), 1);
    hunt.kill().unwrap();
    hunt.wait().unwrap();
    wait_until(|| count_processes(&project) == 0);
    run_other_hunt();
    assert_eq!(count_scratch_files(&project), 0);
}
