//! What an operator would watch during a sale.

use crate::report::{Metrics, Report};
use crate::search::RunStatistics;

const OUTCOMES: [&str; 3] = ["paid", "refused", "dead-lettered"];

/// One run's statistics. No verdict depends on them.
#[derive(Clone, Default)]
pub(super) struct Meter {
    /// For each order, when it was accepted and how many workers have begun it and not finished.
    orders: Vec<(u64, u32)>,
    outcomes: [u64; 3],
    redeliveries: u64,
    waited_ms: u64,
    longest_wait_ms: u64,
    last_outcome_ms: u64,
    longest_queue: usize,
}

impl Meter {
    pub fn new(orders: usize) -> Self {
        Self { orders: vec![(0, 0); orders + 1], ..Self::default() }
    }

    pub fn accepted(&mut self, id: i64, queue: usize, now: u64) {
        self.orders[id as usize].0 = now;
        self.longest_queue = self.longest_queue.max(queue);
    }

    pub fn began(&mut self, id: i64, settled: bool) {
        let open = &mut self.orders[id as usize].1;
        self.redeliveries += u64::from(settled || *open > 0);
        *open += 1;
    }

    pub fn ended(&mut self, id: i64) {
        self.orders[id as usize].1 = self.orders[id as usize].1.saturating_sub(1);
    }

    pub fn settled(&mut self, id: i64, outcome: &str, accepted: bool, now: u64) {
        self.outcomes[OUTCOMES.iter().position(|known| *known == outcome).unwrap_or(0)] += 1;
        let waited = if accepted { now.saturating_sub(self.orders[id as usize].0) } else { 0 };
        self.waited_ms += waited;
        (self.longest_wait_ms, self.last_outcome_ms) = (self.longest_wait_ms.max(waited), now);
    }

    pub fn add_to(&self, statistics: &mut RunStatistics) {
        OUTCOMES.iter().zip(self.outcomes).for_each(|(name, count)| statistics.add_count(name, count));
        statistics.add_count("redelivery", self.redeliveries);
        statistics.add_count("latency-ms", self.waited_ms);
        statistics.add_count("worst-latency-ms", self.longest_wait_ms);
        statistics.add_count("busy-ms", self.last_outcome_ms);
        statistics.add_count("peak-queue", self.longest_queue as u64);
    }
}

impl Metrics {
    /// The metrics of a search of sales.
    pub fn of(report: &Report) -> Self {
        let ratio = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
        let orders = OUTCOMES.iter().map(|name| report.count(name)).sum();
        Self {
            orders_per_second: ratio(1000 * orders, report.count("busy-ms")),
            mean_latency_ms: ratio(report.count("latency-ms"), orders),
            worst_latency_ms: ratio(report.count("worst-latency-ms"), report.runs),
            peak_queue: ratio(report.count("peak-queue"), report.runs),
            retries_per_order: ratio(report.count("retry"), orders),
            deadlocks_per_order: ratio(report.count("deadlock"), orders),
            dead_letters_per_order: ratio(report.count("dead-lettered"), orders),
            error_rate: ratio(report.count("error"), report.round_trips),
        }
    }
}
