//! A set of timer valuations, as a difference bound matrix.
//!
//! Each timer is the time at which it fires. Index 0 is the current time, and timer `i` has index `i + 1`.

/// Stands for no bound. Adding two bounds cannot overflow.
pub(super) const UNBOUNDED: i64 = i64::MAX / 4;

/// When a new timer fires, in milliseconds from its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Interval {
    pub min_ms: i64,
    pub max_ms: i64,
}

/// Where a timer of a successor state comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TimerSource {
    /// It is the timer with this index in the previous state.
    Kept(usize),
    Started(Interval),
}

/// Every bound is as tight as the others imply, so equal sets have equal matrices.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Zone {
    size: usize,
    /// At `row * size + column`: the maximum of `time[row] - time[column]`.
    bounds: Box<[i64]>,
}

fn add_bounds(first: i64, second: i64) -> i64 {
    if first == UNBOUNDED || second == UNBOUNDED { UNBOUNDED } else { first + second }
}

impl Zone {
    /// The zone with no timer.
    pub fn new() -> Self {
        Self { size: 1, bounds: Box::new([0]) }
    }

    #[inline]
    fn get(&self, row: usize, column: usize) -> i64 {
        self.bounds[row * self.size + column]
    }

    pub fn count_bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.bounds)
    }

    /// Whether every valuation of `other`, which has the same timers, is in this zone.
    #[inline]
    pub fn includes(&self, other: &Self) -> bool {
        self.bounds.iter().zip(&other.bounds).all(|(bound, other_bound)| bound >= other_bound)
    }

    /// The valuations in which `timer` fires next, at least `get_lead_ms(other)` before each other timer.
    /// Returns `None` if there is none.
    pub fn restrict_to_next(&self, timer: usize, get_lead_ms: impl Fn(usize) -> i64) -> Option<Self> {
        let (size, first) = (self.size, timer + 1);
        let others =
            || (1..size).filter(|&other| other != first).map(|other| (other, -get_lead_ms(other - 1)));
        if others().any(|(other, bound)| add_bounds(bound, self.get(other, first)) < 0) {
            return None;
        }
        let mut zone = self.clone();
        for column in 0..size {
            let via_others = others().map(|(other, bound)| add_bounds(bound, self.get(other, column)));
            let first_bound = via_others.fold(self.get(first, column), i64::min);
            for row in 0..size {
                let bound = &mut zone.bounds[row * size + column];
                *bound = add_bounds(self.get(row, first), first_bound).min(*bound);
            }
        }
        Some(zone)
    }

    /// The zone whose current time is that of `fired_timer`, or is unchanged, and whose timers are `sources`.
    pub fn advance(&self, fired_timer: Option<usize>, sources: &[TimerSource]) -> Self {
        let (size, now) = (sources.len() + 1, fired_timer.map_or(0, |timer| timer + 1));
        // Each time is an earlier time plus an interval.
        let decompose = |index: usize| match index.checked_sub(1).map(|timer| sources[timer]) {
            None => (now, Interval { min_ms: 0, max_ms: 0 }),
            Some(TimerSource::Kept(timer)) => (timer + 1, Interval { min_ms: 0, max_ms: 0 }),
            Some(TimerSource::Started(interval)) => (now, interval),
        };
        let mut bounds = Vec::with_capacity(size * size);
        for row in 0..size {
            let (row_base, row_interval) = decompose(row);
            bounds.extend((0..size).map(|column| match decompose(column) {
                _ if row == column => 0,
                (base, interval) => {
                    add_bounds(add_bounds(self.get(row_base, base), row_interval.max_ms), -interval.min_ms)
                }
            }));
        }
        Self { size, bounds: bounds.into() }
    }

    /// Extends the zone to the smallest one that also includes `other`.
    pub fn join(&mut self, other: &Self) {
        self.bounds
            .iter_mut()
            .zip(&other.bounds)
            .for_each(|(bound, &other_bound)| *bound = other_bound.max(*bound));
    }

    /// Doubles or halves each bound that is looser than in `previous`, so that a loop converges in a logarithmic
    /// number of rounds. The latest time of each timer is kept.
    pub fn widen(&mut self, previous: &Self) {
        let size = self.size;
        for (index, (bound, &previous_bound)) in self.bounds.iter_mut().zip(&previous.bounds).enumerate() {
            if *bound > previous_bound && index % size != 0 {
                *bound = if *bound < 0 { *bound / 2 } else { add_bounds(*bound, *bound).min(UNBOUNDED) };
            }
        }
        for via in 0..size {
            for index in 0..size * size {
                let bound = add_bounds(self.get(index / size, via), self.get(via, index % size));
                self.bounds[index] = self.bounds[index].min(bound);
            }
        }
    }

    /// Lets `timer` also fire at any earlier time.
    pub fn remove_lower_bounds(&mut self, timer: usize) {
        for row in (0..self.size).filter(|&row| row != timer + 1) {
            self.bounds[row * self.size + timer + 1] = self.get(row, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn start(min_ms: i64, max_ms: i64) -> TimerSource {
        TimerSource::Started(Interval { min_ms, max_ms })
    }

    fn get_remaining(zone: &Zone, timer: usize) -> (i64, i64) {
        (-zone.get(0, timer + 1), zone.get(timer + 1, 0))
    }

    #[test]
    fn latencies_accumulate_until_a_deadline_can_come_first() {
        let mut zone = Zone::new().advance(None, &[start(0, 20), start(101, 101)]);
        for step_count in 1..=5 {
            assert_eq!(zone.restrict_to_next(1, |_| 0), None);
            zone = zone
                .restrict_to_next(0, |_| 1)
                .unwrap()
                .advance(Some(0), &[start(0, 20), TimerSource::Kept(1)]);
            assert_eq!(get_remaining(&zone, 1), (101 - 20 * step_count, 101));
        }
        let expired = zone.restrict_to_next(1, |_| 0).unwrap().advance(Some(1), &[TimerSource::Kept(0)]);
        assert_eq!(get_remaining(&expired, 0), (0, 19));
    }

    #[test]
    fn widening_converges_and_keeps_the_distances_that_a_loop_preserves() {
        let mut zone =
            Zone::new().advance(None, &[start(100, 120), start(30_000, 30_000), start(600_000, 600_000)]);
        let sources = [start(100, 120), TimerSource::Kept(1), TimerSource::Kept(2)];
        let round_count = (0..100).position(|_| {
            let mut next = zone.restrict_to_next(0, |_| 1).unwrap().advance(Some(0), &sources);
            let exact = next.clone();
            next.join(&zone);
            next.widen(&zone);
            assert!(next.includes(&exact) && next.includes(&zone));
            std::mem::replace(&mut zone, next).includes(&exact)
        });
        assert!(round_count.unwrap() < 20);
        assert_eq!((get_remaining(&zone, 1), get_remaining(&zone, 2)), ((0, 30_000), (570_000, 600_000)));
    }

    #[test]
    fn a_lead_excludes_a_tie() {
        let zone = Zone::new().advance(None, &[start(50, 70), start(50, 50)]);
        assert!(zone.restrict_to_next(0, |_| 0).is_some());
        assert_eq!(zone.restrict_to_next(0, |_| 1), None);
    }

    #[test]
    fn two_deadlines_keep_their_distance_through_an_unbounded_wait() {
        let zone = Zone::new().advance(None, &[start(1, UNBOUNDED), start(1000, 1000), start(5000, 5000)]);
        let kept = [TimerSource::Kept(1), TimerSource::Kept(2)];
        let mut resumed = zone.restrict_to_next(0, |_| 1).unwrap().advance(Some(0), &kept);
        assert_eq!((get_remaining(&resumed, 0), get_remaining(&resumed, 1)), ((1, 999), (4001, 4999)));
        assert_eq!(resumed.restrict_to_next(1, |_| 0), None);

        let exact = resumed.clone();
        resumed.remove_lower_bounds(1);
        assert_eq!(get_remaining(&resumed, 1), (0, 4999));
        assert!(resumed.includes(&exact) && !exact.includes(&resumed));
    }
}
