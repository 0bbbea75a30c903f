//! The columns `sim` and `prove`.

use std::collections::BTreeSet;

use redouble_sim::{Client, FaultKind, Io, Model, PlannedFault, Proof, Result, Schedule};

use crate::table::{ROWS, TARGET_SCRIPT};

async fn run_probe(io: &Io) -> Result {
    let mut words = Vec::new();
    if io.redis(&[&"INCR", &"starts"]).await?.as_int() == Some(1) {
        io.redis(&[&"SET", &"lease", &1, &"PX", &500]).await?;
        words.push(match io.timeout(1000, io.redis(&[&"EVAL", &TARGET_SCRIPT, &0])).await {
            Some(Ok(_)) => "reply".to_owned(),
            Some(Err(_)) => "error".to_owned(),
            None => "timeout".to_owned(),
        });
    } else {
        words.push("restarted".to_owned());
    }
    let read = async || io.redis(&[&"MGET", &"effect", &"lease", &"lease-at-effect"]).await;
    let to_numbers = |reply: redouble_sim::Value| {
        Vec::from_iter(reply.as_array().unwrap().iter().map(|value| value.as_int().unwrap_or(0)))
    };
    let numbers = match read().await {
        Ok(reply) => to_numbers(reply),
        Err(_) => {
            words.push("unreachable".to_owned());
            io.retry(100, async || read().await.map(to_numbers)).await
        }
    };
    words.extend(
        ["effect", "lease", "lease-at-effect"]
            .iter()
            .zip(numbers)
            .map(|(key, number)| format!("{key}={number}")),
    );
    io.sleep(3000).await;
    let later_effect = io.retry(100, async || read().await.map(to_numbers)).await[0];
    words.push(format!("later-effect={later_effect}"));
    words.extend(io.stopping().await.then(|| "signalled".to_owned()));
    io.retry(100, async || io.redis(&[&"SET", &"observed", &words.join(" ")]).await.map(drop)).await;
    Ok(())
}

/// A model with one rule for each of these rows, which is violated when its words are observed.
fn build_model(rows: impl Iterator<Item = &'static str>) -> Model {
    rows.fold(Model::new("probe").tasks("probe", 1, run_probe), |model, observed| {
        model.invariant(observed, move |facts| {
            let reply = facts.redis(&[&"GET", &"observed"]);
            let words: Vec<&str> = reply.as_str().unwrap_or_default().split(' ').collect();
            !observed.split(' ').all(|word| words.contains(&word))
        })
    })
}

/// `find_rows` returns the rows that a search observes with one fault of a kind.
fn assert_conforms(find_rows: impl Fn(FaultKind) -> BTreeSet<String>) {
    for kind in FaultKind::ALL {
        let found = find_rows(kind);
        for row in ROWS.iter().filter(|row| !row.also_caused_by.contains(&kind)) {
            assert_eq!(found.contains(row.observed), row.kind == kind, "{kind}: {}", row.observed);
        }
    }
}

#[test]
fn sim_conforms() {
    assert_conforms(|kind| {
        let is_observed = |&observed: &&'static str| {
            let model = build_model([observed].into_iter());
            (0..600).any(|seed| {
                let faults = vec![PlannedFault { kind, after: seed % 5, seed }];
                model.run(&Schedule { seed, stagger_ms: 0, faults }).is_err()
            })
        };
        ROWS.iter().map(|row| row.observed).filter(is_observed).map(String::from).collect()
    });
}

#[test]
fn prove_conforms() {
    let model = build_model(ROWS.iter().map(|row| row.observed));
    assert_conforms(|kind| {
        let report = Proof { has_cross_check: false, ..Proof::new(kind, 1) }.run(&model);
        assert_eq!(report.incomplete_reason, None, "{kind}");
        report.findings.into_iter().map(|finding| finding.kind).collect()
    });
}
