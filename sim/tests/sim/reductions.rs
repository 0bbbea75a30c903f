//! A proof is only as good as its reductions.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, TestRunner};
use redouble_sim::report::{Report, Verdict};
use redouble_sim::sale::{DESIGNS, Sale, Scenario, Size, WEAKENED};
use redouble_sim::{Case, FaultKind, PlannedFault, Proof, Reductions, Schedule};

use crate::expected_results::{design, faults, small};

fn kinds(report: &Report) -> BTreeSet<&str> {
    report.findings.iter().map(|finding| finding.kind.as_str()).collect()
}

/// Checks that fewer reductions give the same verdict, findings and final outcomes, from no fewer states.
#[track_caller]
fn compare(sale: &Sale, fault_kinds: &str, max_faults: u32, fewer: Reductions) -> (u64, u64) {
    let [reduced, full] = [Reductions::ALL, fewer].map(|reductions| {
        Proof {
            reductions,
            has_cross_check: false,
            max_bytes: 500 << 20,
            ..Proof::new(faults(fault_kinds), max_faults)
        }
        .run(sale)
    });
    let summary = |report: &Report| {
        (
            report.verdict,
            format!("{:?}", kinds(report)),
            report.proof.as_ref().unwrap().outcomes,
            report.digest,
        )
    };
    assert_eq!(summary(&reduced), summary(&full), "{} under {fault_kinds}", full.design);
    assert_eq!(
        reduced.proof.as_ref().unwrap().faults_covered,
        full.proof.as_ref().unwrap().faults_covered,
        "{}",
        full.json()
    );
    assert_eq!(full.proof.unwrap().faults_covered, Some(if fault_kinds == "none" { 0 } else { max_faults }));
    assert_eq!(reduced.incomplete_reason, full.incomplete_reason, "{}", full.design);
    (reduced.states, full.states)
}

#[test]
fn with_every_reduction_off_the_results_are_the_same() {
    let cases = [
        ("no-lock", [2, 2, 1], "crash,lost-reply,failover"),
        ("user-lock", [2, 1, 1], "crash,pause"),
        ("atomic-update", [2, 1, 1], "crash,lost-reply"),
        ("stream-reclaim", [1, 1, 1], "term"),
        ("ledger", [2, 2, 1], "none"),
        ("atomic-update", [2, 1, 1], "delay"),
        ("ledger-no-sweeper", [2, 1, 1], "failover"),
    ];
    for (name, size, kinds) in cases {
        let (reduced, full) = compare(&small(name, size, None), kinds, 1, Reductions::NONE);
        assert!(reduced < full, "{name}: {reduced} of {full}");
    }
}

/// Memoisation stays on here, which allows more and larger sales.
const LITERAL: Reductions = Reductions { memoisation: true, unread_state: true, ..Reductions::NONE };

#[test]
fn without_symmetry_and_partial_order_every_design_has_the_same_results() {
    for design in DESIGNS.into_iter().chain(WEAKENED) {
        let forks = ["stream-group", "stream-reclaim", "lua-ledger"].contains(&design.name());
        // With two workers, the tries of a reserved queue make the unreduced search take minutes.
        let worker_count =
            if design.name().contains("ledger") && !forks || design.name() == "user-lock" { 2 } else { 1 };
        // Unreduced, `stream-reclaim` has 4.7 million states under `partition` and 3 million under `delay`.
        let kinds =
            if design.name() == "stream-reclaim" { "crash,pause,lost-reply,failover,term" } else { "all" };
        compare(&small(design.name(), [worker_count, 1, 1], None), kinds, 1, LITERAL);
        if forks {
            // With more kinds, the unreduced search of two orders takes minutes.
            let kinds = "crash,lost-reply,failover,term";
            compare(&small(design.name(), [1, 2, 1], None), kinds, 1, LITERAL);
        }
    }
    compare(&small("ledger", [2, 2, 1], None), "crash,partition", 1, LITERAL);
    compare(&small("ledger-unlocked-order", [2, 1, 1], None), "partition,delay", 2, LITERAL);
}

#[test]
fn the_timed_search_agrees_with_the_untimed_one() {
    for (name, size, fault_kinds) in [
        ("no-lock", [2, 2, 1], "none"),
        ("user-lock", [2, 2, 1], "term"),
        ("fenced-lock", [2, 1, 1], "pause"),
        ("ledger", [1, 1, 1], "none"),
    ] {
        let [untimed, timed] = [true, false].map(|uses_abstraction| {
            Proof { uses_abstraction, has_cross_check: false, ..Proof::new(faults(fault_kinds), 1) }
                .run(&small(name, size, None))
        });
        assert_ne!(timed.verdict, Verdict::Incomplete, "{name}");
        assert_eq!(
            (untimed.verdict, kinds(&untimed)),
            (timed.verdict, kinds(&timed)),
            "{name} under {fault_kinds}"
        );
    }
}

#[test]
fn deadlocks_are_reached_with_and_without_reductions() {
    let size = Size { workers: Some(2), orders: Some(2), users: Some(2), stock: None };
    for seed in 0..4 {
        compare(&Scenario::Transfers.sale(design("unordered-rows"), &size, seed), "none", 0, LITERAL);
    }
}

#[test]
fn whatever_random_search_finds_the_proof_finds_too() {
    let designs: Vec<_> = DESIGNS.into_iter().chain(WEAKENED).collect();
    let sales = (select(designs), 1..=2usize, select(vec![None, Some(1)]));
    let config = Config { cases: 16, failure_persistence: None, max_shrink_iters: 0, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRunner::deterministic().new_rng());
    let failures = std::cell::Cell::new(0);
    let property =
        |((design, users, stock), kind, seed): ((redouble_sim::sale::Design, _, _), FaultKind, u64)| {
            let sale = small(design.name(), [2, 2, users], stock);
            let (proof, model) =
                (Proof { has_cross_check: false, ..Proof::new(kind, 1) }.run(&sale), sale.model());
            for run in 0..150 {
                let seed = seed.wrapping_add(run);
                let faults = vec![PlannedFault { kind, after: run % 30, seed }];
                if let Err(failure) = model.run(&Schedule { seed, stagger_ms: 0, faults }) {
                    failures.update(|count| count + 1);
                    prop_assert!(
                        kinds(&proof).contains(failure.0.finding.as_str()),
                        "{failure}\n{}",
                        proof.json()
                    );
                }
            }
            Ok(())
        };
    runner
        .run(&(sales, select(FaultKind::ALL.to_vec()), any::<u64>()), property)
        .unwrap_or_else(|error| panic!("{error}"));
    assert!(failures.get() > 50, "random search found too little for this to mean much");
}
