//! `redouble init`: the choice of library, and the protection of existing files.

use std::fs;

use tempfile::TempDir;

use crate::support::{finish, redouble};

#[test]
fn the_manifest_selects_the_library() {
    let utf16: Vec<u8> = "\u{feff}redis\r\nrq\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (file_name, content, expected) in [
        ("composer.json", &br#"{"require":{"laravel\/framework":"^11"}}"#[..], "plan for laravel"),
        ("requirements-dev.txt", b"\xef\xbb\xbfCelery[redis]==5\r\n", "plan for celery"),
        ("requirements.txt", &utf16, "plan for rq"),
        ("pyproject.toml", b"[tool.poetry.dependencies]\ndjango-rq = '^2'\n", "plan for rq"),
        ("package.json", br#"{"dependencies":{"bullmq":"^5"}}"#, "plan for bullmq"),
        ("Gemfile", b"gem 'sidekiq', '~> 7'\n", "plan for sidekiq"),
        ("Gemfile", b"# gem 'sidekiq'\n", "no manifest"),
        ("requirements.txt", b"arq\ncelery-types\n", "no manifest"),
        ("requirements.txt", b"celery\nrq\n", "list celery, rq; choose one with --library"),
    ] {
        let directory = TempDir::new().unwrap();
        fs::write(directory.path().join(file_name), content).unwrap();
        let (status, output) = finish(redouble(&["init"]).current_dir(&directory));
        assert!(output.contains(expected), "{file_name}: {output}");
        assert_eq!(status, if expected.starts_with("plan") { 0 } else { 2 });
    }
}

#[test]
fn nothing_is_written_if_any_file_exists() {
    let directory = TempDir::new().unwrap();
    let check_path = directory.path().join("redouble_hunt/check.py");
    fs::create_dir(check_path.parent().unwrap()).unwrap();
    fs::write(&check_path, "original").unwrap();
    let (status, output) = finish(redouble(&["init", "--library", "rq"]).arg(directory.path()));
    assert!(status == 2 && output.contains("check.py already exists"), "{output}");
    assert_eq!(fs::read_to_string(check_path).unwrap(), "original");
    assert!(!directory.path().join("redouble.toml").exists());
}
