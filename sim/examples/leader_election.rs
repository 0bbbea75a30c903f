//! Leader election with a lease. A leader that stalls goes on writing after its successor has begun, unless the
//! store checks each write's term.
//!
//! `cargo run -p redouble-sim --example leader_election` tells that story, and proves the repair.

use redouble_sim::sql::{Column, Table};
use redouble_sim::{Client, FaultKind, Faults, Io, Model, Proof, Result, Script, Simulation};

static STORE: Table = Table::new("store", &["term"]);
const TERM: Column = Column(0);

static CAMPAIGN: Script = Script::new(
    "if redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', 5000) then return redis.call('INCR', KEYS[2]) end",
);

/// Waits to become the leader, and writes to the store once.
async fn lead(io: &Io, fenced: bool) -> Result {
    let campaign = async || {
        let reply = CAMPAIGN.eval(io, &[&"leader", &"term"], &[&io.name()]).await?;
        reply.as_int().ok_or_else(|| redouble_sim::Error::unexpected(&reply))
    };
    let term = io.retry(1000, campaign).await;
    let write = STORE.update(1).set(TERM, term);
    if io.sql(if fenced { write.only_if(TERM.below(term)) } else { write }).await?.matched() {
        io.note("wrote in term", term).await;
    }
    Ok(())
}

fn model(fenced: bool) -> Model {
    Model::new("leader election")
        .rows(&STORE, [(1, [0])])
        .tasks("node", 2, async move |io: &Io| lead(io, fenced).await)
        // A note is a later step than its write, so the order of the notes is not the order of the writes.
        .invariant("no leader writes after its successor", |facts| {
            let stored_term = facts.row(&STORE, 1).map_or(0, |row| row[TERM]);
            facts.notes("wrote in term").iter().all(|note| note.value <= stored_term)
        })
}

fn main() {
    for finding in Simulation::new(FaultKind::Pause).run(&model(false)).findings {
        println!("Seed {}:\n{}", finding.seed, finding.example.expect("findings are shrunk").story);
    }
    println!("With fencing it is proved: {} states.", Proof::new(Faults::ALL, 1).check(&model(true)).states);
}

#[test]
fn a_lease_alone_fails_under_a_pause() {
    Simulation::new(Faults::NONE).check(&model(false));
    assert_eq!(Simulation::new(FaultKind::Pause).run(&model(false)).findings[0].faults, 1);
    assert_eq!(Proof::new(FaultKind::Pause, 1).run(&model(false)).findings[0].faults, 1);
}

#[test]
fn fencing_holds() {
    Simulation::new(Faults::ALL).check(&model(true));
    Proof::new(Faults::ALL, 1).check(&model(true));
}
