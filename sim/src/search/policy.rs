//! The scheduling policies that choose one of several enabled actors.

use super::Rng;

/// Decides which actor goes next. Actors are small numbers, such as worker indexes.
pub trait SchedulingPolicy {
    /// One of `enabled`, or `None` if it is empty.
    fn choose(&mut self, enabled: &[usize]) -> Option<usize>;
}

/// Gives every enabled actor the same chance.
#[derive(Clone, Debug)]
pub struct Uniform(Rng);

impl Uniform {
    /// A policy that draws from `rng`.
    pub fn new(rng: Rng) -> Self {
        Self(rng)
    }
}

impl SchedulingPolicy for Uniform {
    fn choose(&mut self, enabled: &[usize]) -> Option<usize> {
        self.0.pick(enabled).copied()
    }
}

/// Priority scheduling (PCT): the enabled actor of highest priority runs, and at a few random steps
/// the running actor drops below all others.
///
/// It finds races in which one actor must fall far behind, which uniform choice almost never does.
/// It is not fair: use it while faults are on, and [`Uniform`] when every actor must be scheduled.
#[derive(Clone, Debug)]
pub struct Pct {
    rng: Rng,
    priorities: Vec<i64>,
    /// The steps at which the running actor is demoted, last first.
    demotions: Vec<u64>,
    step: u64,
}

impl Pct {
    /// A policy with `depth - 1` demotions, spread over a run of about `steps` choices.
    pub fn new(mut rng: Rng, depth: usize, steps: u64) -> Self {
        let mut demotions: Vec<u64> = (1..depth).map(|_| rng.between(1, steps)).collect();
        demotions.sort_unstable_by(|a, b| b.cmp(a));
        Self { rng, priorities: Vec::new(), demotions, step: 0 }
    }

    /// The current priority of `actor`; higher runs first, and a demoted actor's is negative.
    fn get_priority(&mut self, actor: usize) -> i64 {
        while self.priorities.len() <= actor {
            self.priorities.push((self.rng.next_u64() >> 1) as i64);
        }
        self.priorities[actor]
    }
}

impl SchedulingPolicy for Pct {
    fn choose(&mut self, enabled: &[usize]) -> Option<usize> {
        let chosen = enabled.iter().copied().max_by_key(|&actor| self.get_priority(actor))?;
        self.step += 1;
        while self.demotions.pop_if(|step| *step <= self.step).is_some() {
            self.priorities[chosen] = -(self.step as i64);
        }
        Some(chosen)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pct_switches_actor_only_at_its_demotions() {
        for seed in 0..50 {
            let mut pct = Pct::new(Rng::new(seed), 3, 100);
            let order: Vec<_> = (0..200).map(|_| pct.choose(&[0, 1, 2]).unwrap()).collect();
            let switches = order.windows(2).filter(|pair| pair[0] != pair[1]).count();
            assert!((1..=2).contains(&switches), "seed {seed}: {switches}");
        }
    }
}
