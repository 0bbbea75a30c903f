//! Compares the reduced search, the search with no reduction and random runs on generated programs.
//!
//! `PROGRAMS` and `FIRST_PROGRAM` choose the seeds.

mod program;

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex};

use redouble_sim::report::Verdict;
use redouble_sim::{Event, Model, Proof, Reductions, Referee, Scene, Schedule};

use program::{Program, ROWS, VALUE};

const RANDOM_RUNS: u64 = 40;

/// Records every observable state of every run: the notes so far, in order, and some of the data.
#[derive(Clone)]
struct OutcomeRecorder {
    notes: Vec<(&'static str, i64)>,
    has_started: bool,
    /// A proof that restarts with more precision discards what it has visited.
    clears_at_start: bool,
    outcomes: Arc<Mutex<BTreeSet<String>>>,
}

impl Hash for OutcomeRecorder {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.notes.hash(hasher);
    }
}

impl Referee for OutcomeRecorder {
    fn observe(&mut self, event: Event, scene: &mut Scene) {
        let mut outcomes = self.outcomes.lock().unwrap();
        if !std::mem::replace(&mut self.has_started, true) && self.clears_at_start {
            outcomes.clear();
        }
        if let Event::Note(name, value) = event {
            self.notes.push((name, value));
            let key_count = scene.redis(&[&"EXISTS", &"a", &"b", &"b", &"list", &"list", &"list", &"list"]);
            let rows = [1, 2, 3].map(|id| scene.database().row(&ROWS, id).map(|row| row[VALUE]));
            outcomes.insert(format!("{:?} {key_count} {rows:?}", self.notes));
        }
    }
}

/// Runs `search` on the program, and returns its result and the outcomes that it visited.
fn collect_outcomes<T>(
    program: &Program,
    is_proof: bool,
    search: impl FnOnce(&Model) -> T,
) -> (T, BTreeSet<String>) {
    let outcomes = Arc::<Mutex<BTreeSet<String>>>::default();
    let recorder = OutcomeRecorder {
        notes: Vec::new(),
        has_started: false,
        clears_at_start: is_proof,
        outcomes: outcomes.clone(),
    };
    let result = search(&program.build_model().referee(recorder));
    (result, std::mem::take(&mut *outcomes.lock().unwrap()))
}

#[derive(Debug, Default)]
struct Totals {
    proved: u64,
    with_concrete_time: u64,
    violated: u64,
    incomplete: u64,
    unreduced_incomplete: u64,
    random_outcomes: usize,
    failures: Vec<String>,
}

fn compare_searches(seed: u64, totals: &mut Totals) {
    let program = Program::generate(seed);
    let prove = |reductions| {
        let proof = Proof {
            reductions,
            has_cross_check: false,
            max_bytes: 200 << 20,
            ..Proof::new(program.faults, program.max_faults)
        };
        collect_outcomes(&program, true, |model| proof.run(model))
    };
    let widening = seed.is_multiple_of(2);
    let (report, reduced_outcomes) = prove(Reductions { widening, ..Reductions::ALL });
    match report.verdict {
        Verdict::Proved => totals.proved += 1,
        Verdict::Violated => return totals.violated += 1,
        _ => return totals.incomplete += 1,
    }
    let assumptions = &report.proof.as_ref().unwrap().assumptions;
    totals.with_concrete_time +=
        u64::from(assumptions.iter().any(|assumption| assumption.contains("reads the time")));
    let mut report_failure =
        |problem: String| totals.failures.push(format!("seed {seed}: {problem}\n{program:?}"));

    let (unreduced_report, unreduced_outcomes) = prove(Reductions::NONE);
    // Widening can add outcomes.
    let difference = unreduced_outcomes
        .symmetric_difference(&reduced_outcomes)
        .find(|outcome| !widening || unreduced_outcomes.contains(*outcome));
    match unreduced_report.verdict {
        Verdict::Incomplete => totals.unreduced_incomplete += 1,
        Verdict::Proved if difference.is_none() => {}
        verdict => report_failure(format!(
            "without reductions the verdict is {verdict:?}; difference: {difference:?}"
        )),
    }

    let (failure, random_outcomes) = collect_outcomes(&program, false, |model| {
        (0..RANDOM_RUNS).find_map(|run| {
            let mut schedule = Schedule::random(seed << 16 | run, program.faults, model);
            schedule.faults.truncate(program.max_faults as usize);
            schedule.faults.iter_mut().for_each(|fault| fault.after %= 7);
            model.run(&schedule).err()
        })
    });
    let missed = random_outcomes.difference(&reduced_outcomes).next();
    if failure.is_some() || missed.is_some() {
        report_failure(format!("the proof missed {missed:?} {failure:?} ({})", assumptions[1]));
    }
    totals.random_outcomes += random_outcomes.len();
}

fn read_env_count(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn a_proof_visits_every_outcome_of_random_runs_and_of_the_unreduced_search() {
    let (first_seed, program_count) = (read_env_count("FIRST_PROGRAM", 0), read_env_count("PROGRAMS", 120));
    let mut totals = Totals::default();
    (first_seed..first_seed + program_count).for_each(|seed| compare_searches(seed, &mut totals));
    let failures = std::mem::take(&mut totals.failures);
    println!("{totals:?}");
    assert!(failures.is_empty(), "{} programs failed:\n{}", failures.len(), failures.join("\n"));
    assert!(totals.incomplete <= program_count / 20 && totals.proved >= program_count * 9 / 10, "{totals:?}");
    assert!(totals.random_outcomes as u64 > 4 * totals.proved, "{totals:?}");
}
