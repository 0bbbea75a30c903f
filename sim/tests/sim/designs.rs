//! Random search over the designs.

use redouble_sim::report::{Report, Verdict};
use redouble_sim::sale::{Metrics, Sale, Scenario, Size};
use redouble_sim::{ReplayError, Simulation, recorded_case, replay};

use crate::expected_results::{MUST_BE_FOUND, MUST_HOLD, design, faults};

fn search(name: &str, scenario: Scenario, simulation: Simulation) -> Report {
    simulation.explore(name, |seed| scenario.sale(design(name), &Size::default(), seed), |_| {})
}

fn quick(kinds: &str, runs: u64) -> Simulation {
    Simulation { shrink_budget: None, run_twice: false, ..Simulation::new(faults(kinds)).runs(runs) }
}

#[test]
fn every_cell_that_must_be_found_is_found_often_and_replays() {
    for (name, kinds, kind) in MUST_BE_FOUND {
        let report =
            search(name, Scenario::Mixed, Simulation { shrink_budget: Some(3000), ..quick(kinds, 1000) });
        let finding = report.finding(kind).unwrap_or_else(|| panic!("{name} under {kinds}: no {kind}"));
        // At this rate, 1,000 runs from another seed all but never miss it.
        assert!(finding.runs >= 12, "{name} under {kinds}: {kind} in only {} runs", finding.runs);
        let trace = finding.example.as_ref().unwrap();
        let sale = Sale::from_json(recorded_case(trace).unwrap()).unwrap();
        assert_eq!(replay(&sale, trace).unwrap(), trace.story, "{name}: {kind}");
    }
}

#[test]
fn every_cell_that_must_hold_holds() {
    for (name, kinds, kind) in MUST_HOLD {
        let report = search(name, Scenario::Mixed, quick(kinds, 1500));
        let broken = report.findings.iter().find(|finding| kind == "any" || finding.kind == kind);
        assert!(broken.is_none(), "{name} under {kinds}: {broken:?}");
        assert!(report.count("paid") > 0 && report.count("refused") > 0, "{name}: {:?}", report.counts);
        assert!(
            faults(kinds).iter().all(|kind| report.count(kind.name()) > 0),
            "{name}: {:?}",
            report.counts
        );
    }
}

#[test]
fn only_unordered_rows_deadlock_in_transfers() {
    let deadlocks =
        |name| Metrics::of(&search(name, Scenario::Transfers, quick("none", 10))).deadlocks_per_order;
    assert!(deadlocks("unordered-rows") > 0.0);
    assert_eq!((deadlocks("ordered-rows"), deadlocks("ledger")), (0.0, 0.0));
    assert_eq!(search("ordered-rows", Scenario::Transfers, quick("none", 10)).verdict, Verdict::Held);
    assert_eq!(search("ledger", Scenario::Transfers, quick("all", 30)).verdict, Verdict::Held);
}

#[test]
fn a_flash_sale_starves_orders_behind_a_cache_lock() {
    let report = search("cache-lock", Scenario::FlashSale, quick("none", 2));
    assert!(report.finding("failed-order").is_some() && report.finding("oversell").is_none());
}

#[test]
fn the_ledger_survives_a_flash_sale_in_which_things_do_go_wrong() {
    let report = search("ledger", Scenario::FlashSale, quick("crash,pause", 12));
    assert_eq!(report.verdict, Verdict::Held);
    assert!(
        ["crash", "pause", "redelivery"].iter().all(|name| report.count(name) > 0),
        "{:?}",
        report.counts
    );
    assert_eq!(report.count("paid"), 12 * 100);
}

#[test]
fn faults_reach_what_they_aim_at() {
    assert!(search("user-lock", Scenario::Mixed, quick("crash", 100)).count("crash-holding-lock") > 0);
    let paused = search("ledger", Scenario::Mixed, quick("pause", 300));
    assert!(["idle-abort", "lock-timeout", "redelivery", "retry"].iter().all(|name| paused.count(name) > 0));
}

#[test]
fn the_lock_that_ran_out_shrinks_to_a_short_story() {
    for seed in [0, 5000, 90_000] {
        let report = search(
            "user-lock",
            Scenario::Mixed,
            Simulation { shrink_budget: Some(400_000), ..quick("pause", 50).seed(seed) },
        );
        let finding = report.finding("double-spend").unwrap();
        let trace = finding.example.as_ref().unwrap();
        let sale = Sale::from_json(recorded_case(trace).unwrap()).unwrap();
        assert!(sale.summary().starts_with("2 workers, 2 orders, 1 user"), "{}", sale.summary());
        assert!(finding.faults == 1 && finding.steps <= 30, "{}", trace.story);
        assert!(trace.story.lock_intervals.iter().any(|hold| hold.expired && hold.name == "lock:user:1"));
    }
}

#[test]
fn a_large_failure_shrinks_or_else_still_replays() {
    let size = Size { workers: Some(100), orders: Some(15_000), ..Size::default() };
    let find = |budget| {
        let simulation = Simulation { shrink_budget: Some(budget), ..quick("crash", 1) };
        let report = simulation.explore(
            "no-lock",
            |seed| Scenario::Mixed.sale(design("no-lock"), &size, seed),
            |_| {},
        );
        report.finding("lost-order").unwrap().clone()
    };
    assert!(find(50_000).steps < 10);
    let whole = find(0).example.unwrap();
    let sale = Sale::from_json(recorded_case(&whole).unwrap()).unwrap();
    assert!(whole.story.steps[0].text.ends_with("earlier steps are left out"));
    assert!(replay(&sale, &whole).unwrap() == whole.story);
}

#[test]
fn a_trace_names_the_step_at_which_another_design_departs() {
    let report =
        search("no-lock", Scenario::TwoOrders, Simulation { shrink_budget: Some(1000), ..quick("none", 9) });
    let trace = report.findings[0].example.as_ref().unwrap();
    assert_eq!(trace.story.detail, "user 1 received 120,000 of goods for 60,000 debited");
    let text = serde_json::to_string(trace).unwrap().replace("no-lock", "user-lock");
    let changed = serde_json::from_str(&text).unwrap();
    let sale = Sale::from_json(recorded_case(&changed).unwrap()).unwrap();
    match replay(&sale, &changed) {
        Err(ReplayError::Diverged { step, why }) => {
            assert!(step > 1 && why.contains("`BEGIN`") && why.contains("SET lock"))
        }
        other => panic!("{other:?}"),
    }
}

#[test]
fn every_design_is_deterministic() {
    for design in redouble_sim::sale::DESIGNS {
        let report =
            search(design.name(), Scenario::Mixed, Simulation { run_twice: true, ..quick("all", 40) });
        assert!(
            report.finding("nondeterminism").is_none() && report.finding("panic").is_none(),
            "{design:?}"
        );
    }
}
