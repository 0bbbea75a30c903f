use super::*;
use crate::report::{Bounds, EventLog, ScheduleCount, Trace, Verdict};

/// A graph whose initial state is 0. An action is the number of its target.
#[derive(Clone, Default)]
struct Graph {
    free_edges: Vec<(u64, u64)>,
    fault_edges: Vec<(u64, u64)>,
    unfair_edges: Vec<(u64, u64)>,
    violating_states: Vec<u64>,
    pending_states: Vec<u64>,
    failing_state: Option<u64>,
    rejected_paths: Vec<Vec<u64>>,
}

impl TransitionSystem for Graph {
    type State = u64;
    type Action = u64;
    type Error = &'static str;

    fn start(&mut self, successors: &mut Successors<u64, u64>) -> Result<(), Self::Error> {
        successors.push(0, 0, 0);
        Ok(())
    }

    fn expand(
        &mut self,
        &state: &u64,
        cost: Cost,
        successors: &mut Successors<u64, u64>,
    ) -> Result<(), Self::Error> {
        if self.failing_state == Some(state) {
            return Err("the process failed");
        }
        let edges = if cost == Cost::Free { &self.free_edges } else { &self.fault_edges };
        for edge @ &(_, target) in edges.iter().filter(|edge| edge.0 == state) {
            let fingerprint = target.wrapping_mul(0x9e37_79b9_7f4a_7c15);
            successors.push_with_fairness(target, fingerprint, target, !self.unfair_edges.contains(edge));
            if self.violating_states.contains(&target) {
                successors.push_violation(target, "unsafe");
            }
        }
        if cost == Cost::Free && edges.iter().all(|edge| edge.0 != state) {
            successors.push_outcome(state);
        }
        if self.pending_states.contains(&state) {
            successors.mark_pending("unfinished");
        }
        Ok(())
    }

    fn confirm_violation(&mut self, _: &str, path: &[u64]) -> Result<Option<Trace>, Self::Error> {
        let is_rejected = self.rejected_paths.iter().any(|rejected| rejected == path);
        Ok((!is_rejected).then(|| Trace::new("test", &path, EventLog::default())))
    }
}

fn explore(graph: &Graph, max_faults: u32) -> Exploration<&'static str> {
    ExhaustiveSearch { counts_schedules: true, ..ExhaustiveSearch::new(max_faults) }
        .run(&mut graph.clone(), |_| {})
}

fn get_path(exploration: &Exploration<&str>, kind: &str) -> Vec<u64> {
    exploration.counterexamples[kind].as_ref().unwrap().payload().unwrap()
}

fn get_verdict(exploration: Exploration<&str>) -> Verdict {
    exploration.into_report("test", Bounds::default(), Vec::new()).verdict
}

/// Two processes of `length` steps each. The state is `1000 * first + second`.
fn build_grid(length: u64) -> Graph {
    let steps = (0..length).flat_map(|from| (0..=length).map(move |other| (from, other)));
    let to_edges = |(from, other)| {
        [(1000 * from + other, 1000 * (from + 1) + other), (1000 * other + from, 1000 * other + from + 1)]
    };
    Graph { free_edges: steps.flat_map(to_edges).collect(), ..Graph::default() }
}

#[test]
fn counts_states_transitions_schedules_and_outcomes() {
    let exploration = explore(&build_grid(10), 3);
    assert_eq!((exploration.state_count, exploration.transition_count), (121, 221));
    assert_eq!(exploration.schedule_count, Some(ScheduleCount::Finite(184_756)));
    assert_eq!((Vec::from_iter(&exploration.outcomes), exploration.faults_covered), (vec![&10_010], Some(3)));
    assert_eq!(get_verdict(exploration), Verdict::Proved);
}

#[test]
fn schedules_respect_the_fault_budget_and_a_cycle_makes_them_unbounded() {
    let mut graph = Graph { free_edges: vec![(0, 1), (1, 2)], fault_edges: vec![(1, 0)], ..Graph::default() };
    for max_faults in 0..4 {
        let expected = ScheduleCount::Finite(u128::from(max_faults) + 1);
        assert_eq!(explore(&graph, max_faults).schedule_count, Some(expected));
    }
    graph.free_edges.push((1, 0));
    assert_eq!(explore(&graph, 0).schedule_count, Some(ScheduleCount::Unbounded));
}

#[test]
fn a_counterexample_has_the_fewest_faults_and_then_the_fewest_transitions() {
    let graph = Graph {
        free_edges: vec![(0, 1), (1, 2), (3, 4), (4, 5), (5, 6), (6, 9), (7, 9)],
        fault_edges: vec![(0, 3), (3, 9), (1, 7)],
        violating_states: vec![9],
        ..Graph::default()
    };
    assert_eq!(get_verdict(explore(&graph, 0)), Verdict::Proved);
    assert_eq!(get_path(&explore(&graph, 2), "unsafe"), [0, 1, 7, 9]);
}

#[test]
fn a_path_that_does_not_replay_is_replaced_or_makes_the_verdict_incomplete() {
    let mut graph = Graph {
        free_edges: vec![(0, 9), (0, 1), (1, 9)],
        violating_states: vec![9],
        rejected_paths: vec![vec![0, 9]],
        ..Graph::default()
    };
    assert_eq!(get_path(&explore(&graph, 0), "unsafe"), [0, 1, 9]);
    let one_attempt = ExhaustiveSearch { max_confirmations: 1, ..ExhaustiveSearch::new(0) };
    assert_eq!(get_verdict(one_attempt.run(&mut graph, |_| {})), Verdict::Incomplete);
}

#[test]
fn pending_work_must_be_finishable_by_fair_free_transitions() {
    let mut graph = Graph {
        free_edges: vec![(0, 1), (1, 2), (2, 3), (3, 2), (3, 0)],
        fault_edges: vec![(2, 4)],
        pending_states: vec![1, 2, 3],
        ..Graph::default()
    };
    assert_eq!(get_verdict(explore(&graph, 1)), Verdict::Proved);
    graph.unfair_edges.push((3, 0));
    assert_eq!(get_path(&explore(&graph, 1), "unfinished"), [0, 1]);
}

#[test]
fn each_limit_stops_the_search_and_reports_the_faults_covered() {
    let mut graph = Graph { fault_edges: vec![(0, 77), (77, 78)], failing_state: Some(78), ..build_grid(5) };
    let failed = explore(&graph, 2);
    assert_eq!(
        (failed.stop_reason, failed.faults_covered),
        (Some(StopReason::System("the process failed")), Some(1))
    );

    let cancelled = ExhaustiveSearch::new(0);
    cancelled.stop.cancel();
    let unlimited = || ExhaustiveSearch::new(0);
    for (search, expected) in [
        (cancelled, StopReason::Cancelled),
        (
            ExhaustiveSearch { max_time: Some(Duration::ZERO), ..unlimited() },
            StopReason::TimeLimit(Duration::ZERO),
        ),
        (ExhaustiveSearch { max_bytes: 500, ..unlimited() }, StopReason::MemoryLimit(500)),
        (
            ExhaustiveSearch { measure_memory: Some(|| 3 << 30), ..unlimited() },
            StopReason::MemoryLimit(2 << 30),
        ),
        (ExhaustiveSearch { max_states: 35, ..unlimited() }, StopReason::StateLimit(35)),
    ] {
        let exploration = search.run(&mut graph, |_| {});
        assert_eq!((&exploration.stop_reason, exploration.faults_covered), (&Some(expected), None));
        assert_eq!(get_verdict(exploration), Verdict::Incomplete);
    }
    assert_eq!(ExhaustiveSearch { max_states: 36, ..unlimited() }.run(&mut graph, |_| {}).stop_reason, None);
}

#[test]
fn the_search_can_stop_at_the_first_counterexample() {
    let mut graph = Graph { violating_states: vec![1], ..build_grid(5) };
    let search = ExhaustiveSearch { max_states_after_violation: 0, ..ExhaustiveSearch::new(0) };
    let exploration = search.run(&mut graph, |_| {});
    assert_eq!((exploration.state_count, &exploration.stop_reason), (3, &Some(StopReason::Violation)));
    assert_eq!(get_verdict(exploration), Verdict::Violated);
}

#[test]
fn threads_give_the_same_result_as_one() {
    let wide_level = (1..=1500).flat_map(|state| [(0, state), (state, 2000 + state % 700)]);
    let graph = Graph { free_edges: wide_level.collect(), violating_states: vec![2300], ..Graph::default() };
    let search = ExhaustiveSearch { counts_schedules: true, ..ExhaustiveSearch::new(0) };
    let mut last_progress = None;
    let parallel =
        search.run_parallel(&mut vec![graph.clone(); 3], |progress| last_progress = Some(progress));
    assert_eq!(
        format!("{parallel:?}").split("peak_bytes").next(),
        format!("{:?}", explore(&graph, 0)).split("peak_bytes").next()
    );
    assert_eq!(parallel.schedule_count, Some(ScheduleCount::Finite(1500)));
    assert_eq!(last_progress, Some(Progress { state_count: 2201, fault_count: 0 }));
}

#[test]
fn depth_first_order_visits_the_same_states_and_follows_the_first_successor() {
    let graph = Graph {
        free_edges: vec![(0, 1), (0, 3), (1, 2), (2, 9), (3, 9), (5, 6), (6, 9)],
        fault_edges: vec![(3, 5), (5, 7)],
        violating_states: vec![9],
        ..Graph::default()
    };
    let search =
        ExhaustiveSearch { is_depth_first: true, counts_schedules: true, ..ExhaustiveSearch::new(1) };
    for exploration in [search.run(&mut graph.clone(), |_| {}), explore(&graph, 1)] {
        assert_eq!(
            (exploration.state_count, exploration.schedule_count),
            (7, Some(ScheduleCount::Finite(3)))
        );
    }
    assert_eq!(get_path(&search.run(&mut graph.clone(), |_| {}), "unsafe"), [0, 1, 2, 9]);
    assert_eq!(get_path(&explore(&graph, 1), "unsafe"), [0, 3, 9]);
}
