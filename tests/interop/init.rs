//! `redouble init` followed by `redouble hunt`, on a small project for each library.

use std::process::Command;

use tempfile::TempDir;

use crate::support::{redouble, repository, run};

/// Returns the directory of the initialised project, after a hunt in it has held.
fn init_and_hunt(library: &str) -> TempDir {
    let directory = TempDir::new().unwrap();
    let project = repository("tests/interop/projects").join(library).join(".");
    run(Command::new("cp").arg("-R").arg(project).arg(directory.path()));
    let output = run(redouble().arg("init").current_dir(&directory));
    assert!(output.contains(&format!("a plan for {library}")), "{output}");
    let report = run(redouble().args(["hunt", "--runs", "1", "--json"]).current_dir(&directory));
    assert!(report.contains(r#""verdict":"held""#), "{report}");
    directory
}

#[test]
fn laravel() {
    init_and_hunt("laravel");
}

#[test]
fn celery_uses_the_projects_application() {
    let jobs = std::fs::read_to_string(init_and_hunt("celery").path().join("redouble_hunt/jobs.py")).unwrap();
    assert!(jobs.contains("from shop.worker import celery_app as app"), "{jobs}");
}

#[test]
fn rq() {
    init_and_hunt("rq");
}

#[test]
fn bullmq() {
    init_and_hunt("bullmq");
}

#[test]
fn sidekiq() {
    init_and_hunt("sidekiq");
}
