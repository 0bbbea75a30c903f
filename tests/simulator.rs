//! `redouble sim`, `prove` and `replay`, as a user runs them.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// Runs the program in `folder`, and returns its status, output and errors.
fn run(folder: &TempDir, line: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_redouble"));
    let output = command.args(line.split(' ')).current_dir(folder).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn json(folder: &TempDir, line: &str) -> (i32, Value) {
    let (status, out, errors) = run(folder, &format!("{line} --json"));
    (status, serde_json::from_str(&out).unwrap_or_else(|_| panic!("{out}{errors}")))
}

const CLASSIC: &str = "sim no-lock --scenario two-orders --faults none --runs 20";

#[test]
fn the_classic_double_spend_is_told_saved_and_replayed() {
    let folder = TempDir::new().unwrap();
    let (status, out, _) = run(&folder, &format!("{CLASSIC} --out traces --junit report.xml"));
    assert!(status == 1 && out.contains("120,000 of goods for 60,000 debited"), "{out}");
    assert!(fs::read_to_string(folder.path().join("report.xml")).unwrap().contains("failures=\"1\""));

    let replay = out.lines().find_map(|line| line.trim().strip_prefix("redouble ")).unwrap();
    let (status, again, _) = run(&folder, &format!("{replay} --html page.html"));
    assert!(status == 1 && out.contains(&again), "{again}");
    assert!(fs::read_to_string(folder.path().join("page.html")).unwrap().contains("worker-2"));
    assert_eq!(json(&folder, replay).1["findings"][0]["kind"], "double-spend");
}

#[test]
fn the_comparison_has_every_design_and_the_status_of_ledger() {
    let (status, out, _) = run(&TempDir::new().unwrap(), "sim --runs 12 --faults pause");
    let row = |name| {
        out.lines().find(|line| line.starts_with(name)).unwrap().split_whitespace().collect::<Vec<_>>()
    };
    assert_eq!(
        (status, row("ledger "), row("user-lock ")),
        (0, vec!["ledger", "ok", "ok"], vec!["user-lock", "ok", "D"])
    );
    assert!(out.contains("orders/s") && out.contains("lock:user:1 runs out"), "{out}");
}

#[test]
fn the_digest_depends_on_the_seed_and_not_on_jobs_or_shards() {
    let folder = TempDir::new().unwrap();
    let digest = |flags| {
        let (status, report) = json(&folder, &format!("sim ledger --runs 60 {flags}"));
        assert_eq!((status, &report["verdict"]), (0, &"held".into()));
        u64::from_str_radix(report["digest"].as_str().unwrap(), 16).unwrap()
    };
    assert_eq!(digest("--jobs 1"), digest("--jobs 3"));
    assert_eq!(digest("--jobs 1"), digest("--shard 1/2").wrapping_add(digest("--shard 2/2")));
    assert_ne!(digest("--jobs 1"), digest("--seed 1"));
}

#[test]
fn a_proof_states_its_bounds_or_why_it_stopped() {
    let folder = TempDir::new().unwrap();
    let (status, out, _) = run(&folder, "prove user-lock --faults none");
    let stated = ["proved", "2 workers, 2 orders", "States: ", "fingerprint", "Retries"];
    assert!(status == 0 && stated.iter().all(|text| out.contains(text)), "{out}");

    let (status, out, _) = run(&folder, "prove ledger --workers 4 --orders 4 --max-memory 1");
    assert!(status == 3 && out.contains("memory limit") && !out.contains(": proved"), "{out}");
    assert_eq!(run(&folder, "prove ledger --scenario flash-sale").0, 3);

    let (status, report) = json(&folder, "prove user-lock --faults pause --max-faults 1");
    let found =
        report["findings"].as_array().unwrap().iter().find(|finding| finding["kind"] == "double-spend");
    let (replayed, story, _) = run(&folder, &format!("replay {}", found.unwrap()["trace"].as_str().unwrap()));
    assert!((status, replayed) == (1, 1) && story.contains("double-spend: user 1"), "{story}");
}

#[test]
fn bad_input_gets_a_clear_error_and_status_2() {
    let folder = TempDir::new().unwrap();
    let path = json(&folder, CLASSIC).1["findings"][0]["trace"].as_str().unwrap().to_owned();
    let trace = fs::read_to_string(folder.path().join(path)).unwrap();
    let files = [
        ("cut", trace[..trace.len() / 2].to_owned()),
        ("foreign", "{\"name\": 1}".into()),
        ("stranger", trace.replace("\"buyer\": 1", "\"buyer\": 9")),
        ("changed", trace.replace("no-lock", "user-lock")),
        ("late", trace.replacen("\"at\": ", "\"at\": 9999999999999", 1)),
    ];
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    for (line, expected) in [
        ("replay cut", "truncated"),
        ("replay foreign", "not a redouble trace"),
        ("replay stranger", "damaged"),
        ("replay changed", "no longer fits at step"),
        ("replay late", "no longer fits at step 1"),
        ("replay missing", "cannot read"),
        ("sim no-such", "unknown design"),
        ("prove ledger --scenario sideways", "unknown scenario"),
        ("sim ledger --workers 0", "workers must be from 1"),
        ("prove ledger --orders 99999999999", "orders must be from 1"),
        ("sim ledger --scenario transfers --users 1", "at least 2 users"),
    ] {
        let (status, _, errors) = run(&folder, line);
        assert!(status == 2 && errors.contains(expected), "{line}: {status} {errors}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn an_interrupt_prints_what_was_found_so_far() {
    use nix::sys::signal::{Signal, kill};
    let folder = TempDir::new().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_redouble"));
    command.args("sim no-lock --faults none --runs 1000000000000 --json".split(' ')).current_dir(&folder);
    let child = command.stdout(std::process::Stdio::piped()).spawn().unwrap();
    // A fifth of a second of CPU time means that the search is under way.
    let cpu_ticks =
        || fs::read_to_string(format!("/proc/{}/stat", child.id())).unwrap().split(' ').nth(13)?.parse().ok();
    while cpu_ticks() < Some(20u64) {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    kill(nix::unistd::Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
    let output = child.wait_with_output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((output.status.code(), &report["findings"][0]["kind"]), (Some(1), &"double-spend".into()));
}

#[test]
fn version_1_traces_replay_to_the_same_finding() {
    let (directory, mut actions) = (TempDir::new().unwrap(), std::collections::BTreeSet::new());
    for command in ["sim", "prove"] {
        for entry in
            fs::read_dir(format!("{}/tests/data/traces-v1/{command}", env!("CARGO_MANIFEST_DIR"))).unwrap()
        {
            let path = entry.unwrap().path();
            let trace: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
            fs::copy(&path, directory.path().join("trace.json")).unwrap();
            let (status, output, errors) = run(&directory, "replay trace.json");
            let [kind, detail] = ["finding", "detail"].map(|field| trace["story"][field].as_str().unwrap());
            assert!(
                status == 1 && output.contains(&format!("{kind}: {detail}")),
                "{path:?}: {output}{errors}"
            );
            for action in
                trace["payload"]["steps"].as_array().unwrap().iter().filter_map(|step| step.get("act"))
            {
                let name = action.as_str().or_else(|| Some(action.as_object()?.keys().next()?));
                actions.insert(name.unwrap().to_owned());
            }
        }
    }
    let expected =
        "crash crash-after cut failover lag late lose-reply pause pause-after resend term unreachable wipe";
    assert_eq!(Vec::from_iter(actions).join(" "), expected);
}
