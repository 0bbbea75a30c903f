//! Building blocks for small models, and assertions that compare the two searches.

use redouble_sim::report::{Report, Verdict};
use redouble_sim::{Arg, Client, Error, Facts, Faults, Io, Model, Proof, Result, Simulation, Value, replay};

/// Sends a command whose arguments are separated by spaces.
pub async fn send(io: &Io, command: &str) -> Result<Value> {
    let words: Vec<&str> = command.split(' ').collect();
    io.redis(&Vec::from_iter(words.iter().map(|word| word as &dyn Arg))).await
}

/// Adds a task that sends these commands in order.
pub fn add_commands(model: Model, name: &'static str, commands: &'static [&'static str]) -> Model {
    model.tasks(name, 1, async move |io: &Io| {
        for command in commands {
            send(io, command).await?;
        }
        Ok(())
    })
}

pub async fn acquire_lock(io: &Io, ttl_ms: u64) {
    let attempt = async || match io.redis(&[&"SET", &"lock", &1, &"NX", &"PX", &ttl_ms]).await? {
        Value::Null => Err(Error::Unexpected("the lock is busy".into())),
        _ => Ok(()),
    };
    io.retry(200, attempt).await;
}

pub fn read_integer(facts: &mut Facts, key: &str) -> i64 {
    facts.redis(&[&"GET", &key]).as_int().unwrap_or(0)
}

pub fn forbid_note(model: Model, name: &'static str) -> Model {
    model.invariant(name, move |facts| facts.notes(name).is_empty())
}

/// The exhaustive search alone, without the random runs that would hide a mistake in it.
pub fn run_proof(model: &Model, faults: impl Into<Faults>, max_faults: u32) -> Report {
    Proof { has_cross_check: false, max_bytes: 500 << 20, ..Proof::new(faults, max_faults) }.run(model)
}

pub fn run_simulation(model: &Model, faults: impl Into<Faults>) -> Report {
    Simulation { shrink_budget: None, ..Simulation::new(faults).runs(300) }.run(model)
}

/// Asserts that the proof has a counterexample with `fault_count` faults, which replays. Returns its story.
#[track_caller]
pub fn assert_counterexample(model: &Model, faults: impl Into<Faults>, fault_count: u32) -> String {
    let report = run_proof(model, faults, fault_count);
    let trace =
        report.findings.first().unwrap_or_else(|| panic!("{}", report.json())).example.as_ref().unwrap();
    assert_eq!(report.findings[0].faults, fault_count as usize, "{}", trace.story);
    assert_eq!(replay(model, trace).unwrap(), trace.story);
    trace.story.to_string()
}

/// Asserts that both searches find a violation. Returns the proof's story.
#[track_caller]
pub fn assert_violated(model: &Model, faults: impl Into<Faults>, fault_count: u32) -> String {
    let faults = faults.into();
    assert_eq!(run_simulation(model, faults).verdict, Verdict::Violated, "Simulation must find the bug");
    assert_counterexample(model, faults, fault_count)
}

/// Asserts that neither search finds a violation. Returns the proof's report.
#[track_caller]
pub fn assert_proved(model: &Model, faults: impl Into<Faults>, max_faults: u32) -> Report {
    let faults = faults.into();
    let report = run_proof(model, faults, max_faults);
    assert_eq!(report.verdict, Verdict::Proved, "{}", report.json().replace("\\n", "\n"));
    let simulation = run_simulation(model, faults);
    assert_eq!(simulation.verdict, Verdict::Held, "{}", simulation.json());
    report
}

#[track_caller]
pub fn assert_incomplete(report: &Report, expected_reason: &str) {
    let reason = report.incomplete_reason.as_deref().unwrap_or_default();
    assert!(report.verdict == Verdict::Incomplete && reason.contains(expected_reason), "{}", report.json());
}
