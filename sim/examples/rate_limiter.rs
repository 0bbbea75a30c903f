//! A rate limiter that admits two requests a minute, written wrongly and rightly.
//!
//! `cargo run -p redouble-sim --example rate_limiter` tells how the first one fails.

use redouble_sim::{Client, Error, Faults, Io, Model, Result, Script, Simulation};

const LIMIT: usize = 2;
const WINDOW_MS: u64 = 60_000;

/// Another request can come between the read and the write.
async fn check_then_count(io: &Io) -> Result {
    if io.redis(&[&"GET", &"hits"]).await?.as_int().unwrap_or(0) < LIMIT as i64 {
        io.redis(&[&"INCR", &"hits"]).await?;
        io.note("admitted", 1).await;
        io.redis(&[&"PEXPIRE", &"hits", &WINDOW_MS, &"NX"]).await?;
    }
    Ok(())
}

static COUNT: Script = Script::new(
    "local hits = redis.call('INCR', KEYS[1])
    if hits == 1 then redis.call('PEXPIRE', KEYS[1], ARGV[1]) end
    return hits",
);

async fn count_atomically(io: &Io) -> Result {
    let reply = COUNT.run(io, &[&"hits"], &[&WINDOW_MS]).await?;
    if reply.as_int().ok_or_else(|| Error::unexpected(&reply))? <= LIMIT as i64 {
        io.note("admitted", 1).await;
    }
    Ok(())
}

fn model(
    request_count: usize,
    request: impl AsyncFn(&Io) -> Result + Clone + Send + Sync + 'static,
) -> Model {
    Model::new("rate limiter")
        .tasks("request", request_count, request)
        .invariant("the first minute admits two requests at most", |facts| {
            facts.notes("admitted").iter().filter(|note| note.at_ms < WINDOW_MS).count() <= LIMIT
        })
        .eventually("the counter expires", |facts| facts.redis(&[&"TTL", &"hits"]).as_int() != Some(-1))
}

/// A failover forgets the counter, which no limiter on one Redis survives.
fn faults() -> Faults {
    "crash,pause,lost-reply,partition".parse().expect("these are fault kinds")
}

fn main() {
    for finding in Simulation::new(faults()).run(&model(5, check_then_count)).findings {
        println!("Seed {}:\n{}", finding.seed, finding.example.expect("findings are shrunk").story);
    }
    println!(
        "With a script, {} runs held.",
        Simulation::new(faults()).check(&model(5, count_atomically)).runs
    );
}

#[test]
fn checking_first_admits_too_many_and_can_leave_the_counter_for_ever() {
    let report = Simulation::new(faults()).run(&model(5, check_then_count));
    assert!(report.finding("the first minute admits two requests at most").is_some());
    // Every admitted request must fail before its PEXPIRE, which is likely only when there are few.
    let report = Simulation::new(faults()).run(&model(1, check_then_count));
    assert!(report.finding("the counter expires").is_some());
}

#[test]
fn the_script_holds() {
    Simulation::new(faults()).check(&model(5, count_atomically));
}
