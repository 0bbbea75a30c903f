//! Code that is written for the `redis` crate and tokio, and runs unmodified in the simulator.
//!
//! `cargo run -p redouble-sim --features tokio --example redis_crate` shows how a timeout and a retry count twice.

use redouble_sim::{FaultKind, Io, Model, Simulation, tokio_adapter};

/// The application. It knows nothing of the simulator.
mod application {
    use std::time::Duration;

    use redis::{AsyncCommands, RedisResult, SetOptions};
    use tokio::time::{sleep, timeout};

    const TIMEOUT: Duration = Duration::from_millis(500);

    /// A command that has timed out can still take effect.
    pub async fn record_payment(mut redis: impl AsyncCommands) -> RedisResult<()> {
        loop {
            if let Ok(reply) = timeout(TIMEOUT, redis.incr("payments", 1)).await {
                return reply;
            }
        }
    }

    /// Repeating SADD does no harm.
    pub async fn record_payment_once(mut redis: impl AsyncCommands) -> RedisResult<()> {
        loop {
            if let Ok(reply) = timeout(TIMEOUT, redis.sadd("paid orders", 42)).await {
                return reply;
            }
        }
    }

    /// Works for 3 s under a lock of 1 s, which a spawned task renews.
    pub async fn run_job(
        mut redis: impl AsyncCommands + Clone + 'static,
        renewal_interval: Duration,
    ) -> RedisResult<()> {
        let options = SetOptions::default()
            .conditional_set(redis::ExistenceCheck::NX)
            .with_expiration(redis::SetExpiry::PX(1000));
        while !redis.set_options("lock", 1, options.clone()).await? {
            sleep(Duration::from_millis(100)).await;
        }
        let mut renewer = redis.clone();
        let renewal = tokio::spawn(async move {
            while renewer.pexpire("lock", 1000).await.unwrap_or(false) {
                sleep(renewal_interval).await;
            }
        });
        redis.incr::<_, _, ()>("running jobs", 1).await?;
        sleep(Duration::from_secs(3)).await;
        renewal.abort();
        redis::pipe().atomic().decr("running jobs", 1).del("lock").exec_async(&mut redis).await
    }
}

fn build_payment_model(is_idempotent: bool) -> Model {
    let task = async move |io: &Io| match is_idempotent {
        true => tokio_adapter::run(io, application::record_payment_once).await,
        false => tokio_adapter::run(io, application::record_payment).await,
    };
    Model::new("payment").tasks("client", 1, task).eventually("the payment is recorded once", |facts| {
        let counts = [facts.redis(&[&"GET", &"payments"]), facts.redis(&[&"SCARD", &"paid orders"])];
        counts.iter().map(|count| count.as_int().unwrap_or(0)).sum::<i64>() == 1
    })
}

fn build_job_model(renewal_interval_ms: u64) -> Model {
    let interval = std::time::Duration::from_millis(renewal_interval_ms);
    Model::new("job")
        .tasks("worker", 2, async move |io: &Io| {
            tokio_adapter::run(io, |redis| application::run_job(redis, interval)).await
        })
        .invariant("one job runs at a time", |facts| {
            facts.redis(&[&"GET", &"running jobs"]).as_int().unwrap_or(0) <= 1
        })
        .reachable("a job runs", |facts| facts.redis(&[&"GET", &"running jobs"]).as_int() == Some(1))
}

fn main() {
    for (model, kind) in
        [(build_payment_model(false), FaultKind::Delay), (build_job_model(300), FaultKind::Pause)]
    {
        for finding in Simulation::new(kind).run(&model).findings {
            println!("Seed {}:\n{}", finding.seed, finding.example.expect("findings are shrunk").story);
        }
    }
    println!(
        "With SADD, {} runs held.",
        Simulation::new(FaultKind::Delay).check(&build_payment_model(true)).runs
    );
}

#[cfg(test)]
mod tests {
    use redouble_sim::report::Verdict::{self, Held, Proved, Violated};
    use redouble_sim::{Faults, Proof};

    use super::*;

    fn simulate(model: &Model, faults: impl Into<Faults>) -> Verdict {
        Simulation { shrink_budget: None, ..Simulation::new(faults).runs(100) }.run(model).verdict
    }

    #[test]
    fn a_retry_after_a_timeout_needs_an_idempotent_command() {
        assert_eq!(simulate(&build_payment_model(false), Faults::NONE), Held);
        assert_eq!(simulate(&build_payment_model(false), FaultKind::Delay), Violated);
        assert_eq!(simulate(&build_payment_model(true), [FaultKind::Delay, FaultKind::Crash]), Held);
        assert_eq!(Proof::new(Faults::NONE, 0).run(&build_payment_model(false)).verdict, Proved);
    }

    #[test]
    fn a_spawned_task_renews_the_lock_unless_it_is_too_slow_or_paused() {
        assert_eq!(simulate(&build_job_model(300), Faults::NONE), Held);
        assert_eq!(simulate(&build_job_model(1500), Faults::NONE), Violated);
        assert_eq!(simulate(&build_job_model(300), FaultKind::Pause), Violated);
    }
}
