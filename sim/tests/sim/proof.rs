//! The exhaustive search: what it proves, what it finds, and how it gives up.

use std::time::Duration;

use redouble_sim::report::Verdict;
use redouble_sim::sale::{Scenario, Size};
use redouble_sim::{Abstraction, Client, FaultKind, Faults, Io, Model, Proof, replay};

use crate::expected_results::{MUST_BE_FOUND, design, faults, small};

#[test]
fn the_ledger_is_proved_against_two_faults_of_any_kind() {
    let (two_orders, scarce, rich) = (([2, 2, 1], None, 2), ([2, 2, 2], Some(1), 1), ([2, 2, 2], None, 1));
    for (size, stock, max_faults) in [two_orders, scarce, rich] {
        let report = Proof::new(Faults::ALL, max_faults).check(&small("ledger", size, stock));
        assert!(
            report.states > 10_000 && report.proof.as_ref().unwrap().faults_covered == Some(max_faults),
            "{report:?}"
        );
    }
}

#[test]
fn the_ledger_is_proved_for_transfers_in_both_directions() {
    let size = Size { workers: Some(2), orders: Some(2), users: Some(2), stock: None };
    for seed in 0..4 {
        Proof::new(Faults::ALL, 1).check(&Scenario::Transfers.sale(design("ledger"), &size, seed));
    }
}

#[test]
fn a_user_lock_is_proved_only_without_faults() {
    Proof::new(Faults::NONE, 0).check(&small("user-lock", [3, 3, 2], None));
    let report = Proof::new(FaultKind::Pause, 1).run(&small("user-lock", [2, 2, 1], None));
    assert_eq!(report.finding("double-spend").unwrap().faults, 1);
}

#[test]
fn every_cell_that_must_be_found_gets_a_counterexample_that_replays() {
    for (name, kinds, kind) in MUST_BE_FOUND {
        let sale = match kind {
            "oversell" => small(name, [2, 2, 2], Some(1)),
            "duplicate-charge" => small(name, [2, 2, 2], None),
            _ => small(name, [2, 2, 1], None),
        };
        let report = Proof::new(faults(kinds), 1).run(&sale);
        let finding =
            report.finding(kind).unwrap_or_else(|| panic!("{name}: no {kind} in {}", report.json()));
        let trace = finding.example.as_ref().unwrap();
        assert_eq!(replay(&sale, trace).unwrap(), trace.story, "{name}: {kind}");
        assert!(finding.faults <= 1 && trace.story.finding == kind, "{}", trace.story);
    }
}

#[test]
fn any_number_of_jobs_gives_the_same_report() {
    let sale = small("ledger-redis-outcomes", [2, 2, 2], None);
    let [one, three] = [1, 3].map(|jobs| Proof { jobs, ..Proof::new(Faults::ALL, 1) }.run(&sale));
    assert_eq!((one.states, one.digest), (three.states, three.digest));
    assert_eq!(one.findings[0].example, three.findings[0].example);
}

#[test]
fn a_limit_makes_the_verdict_incomplete() {
    let (sale, proof) = (small("ledger", [4, 4, 2], None), || Proof::new(Faults::ALL, 3));
    let stopped = proof();
    stopped.stop.cancel();
    let small_memory = Proof { max_bytes: 2 << 20, ..proof() };
    let no_time = Proof { max_time: Some(Duration::ZERO), ..proof() };
    for (proof, why) in [(stopped, "interrupted"), (small_memory, "memory limit"), (no_time, "time limit")] {
        let report = proof.run(&sale);
        assert_eq!(report.verdict, Verdict::Incomplete);
        assert!(report.incomplete_reason.as_ref().unwrap().contains(why), "{report:?}");
    }
}

#[test]
fn workers_keep_their_names_under_symmetry() {
    // Only the owner adds its name, so a proof that confused two workers would see two names.
    let turn = async |io: &Io| {
        if io.redis(&[&"SET", &"owner", &io.name(), &"NX", &"GET"]).await?.as_str() == Some(io.name()) {
            io.redis(&[&"SADD", &"owners", &io.name()]).await?;
        }
        Ok(())
    };
    let model = Model::new("names")
        .workers("worker", 3, turn)
        .invariant("one owner", |facts| facts.redis(&[&"SCARD", &"owners"]).as_int().unwrap() <= 1)
        .run_for(100)
        .assume(Abstraction::Untimed);
    Proof::new(FaultKind::Crash, 2).check(&model);
    assert_eq!(Proof::new(FaultKind::Failover, 1).run(&model).verdict, Verdict::Violated);
}
