//! Greedy minimisation of a failing case.

/// Shrinks `failure` until no smaller candidate fails.
///
/// `smaller` lists candidates, the smallest first; each must be smaller than the failure it came from,
/// which is what ends the loop. `attempt` runs a candidate and returns the new failure if it still fails
/// in the same way. Taking a part away moves the timing of the rest, so each candidate gets `schedules`
/// attempts, numbered from 0. No more than `budget` attempts are made in all.
pub fn shrink<Failure, Candidate>(
    mut failure: Failure,
    schedules: u64,
    mut budget: u64,
    mut smaller: impl FnMut(&Failure) -> Vec<Candidate>,
    mut attempt: impl FnMut(&Candidate, u64) -> Option<Failure>,
) -> Failure {
    'smaller: loop {
        for candidate in smaller(&failure) {
            for schedule in 0..schedules {
                let Some(left) = budget.checked_sub(1) else { return failure };
                budget = left;
                if let Some(found) = attempt(&candidate, schedule) {
                    failure = found;
                    continue 'smaller;
                }
            }
        }
        return failure;
    }
}

/// Copies of `items` with one range removed: all of it, then each half, each quarter and so on, down
/// to single items. A long list stops at 64 ranges; it gets finer ones once it has become shorter.
pub fn list_removals<T: Clone>(items: &[T]) -> Vec<Vec<T>> {
    let mut shorter = Vec::new();
    let mut width = items.len();
    while width > 0 && items.len().div_ceil(width) <= 64 {
        for start in (0..items.len()).step_by(width) {
            shorter.push([&items[..start], &items[(start + width).min(items.len())..]].concat());
        }
        width = if width == 1 { 0 } else { width.div_ceil(2) };
    }
    shorter
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_only_the_items_that_matter() {
        let fails =
            |items: &Vec<u32>, _| (items.contains(&17) && items.contains(&803)).then(|| items.clone());
        assert_eq!(shrink((0..1000).collect(), 1, u64::MAX, |items| list_removals(items), fails), [17, 803]);
    }

    #[test]
    fn stops_at_its_budget() {
        let mut attempts = 0;
        let never = |_: &Vec<u32>, _| {
            attempts += 1;
            None
        };
        assert_eq!(shrink(vec![1, 2, 3], 4, 5, |items| list_removals(items), never), [1, 2, 3]);
        assert_eq!(attempts, 5);
    }
}
