//! The result of a search, and its JSON form.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Serialize, Serializer};

use super::{HuntSummary, Metrics, ProofSummary, StepKind, Trace};

/// How a search ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Every run was made, and none broke a rule.
    #[default]
    Held,
    /// A rule was broken.
    Violated,
    /// Every state within the bounds was visited, and none broke a rule.
    Proved,
    /// Nothing was found, but a limit, an interrupt or an unsupported feature left executions uncovered.
    Incomplete,
}

impl Verdict {
    /// The exit status that stands for this verdict.
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Held | Self::Proved => 0,
            Self::Violated => 1,
            Self::Incomplete => 3,
        }
    }
}

/// What a search of one design or plan did and found.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// The design or plan.
    pub design: String,
    /// How the search ended.
    pub verdict: Verdict,
    /// How many runs were made.
    pub runs: u64,
    /// Redis commands (not those inside scripts) plus SQL statements.
    pub round_trips: u64,
    /// How many states an exhaustive search visited.
    pub states: u64,
    /// Faults injected and events seen, by name.
    pub counts: BTreeMap<String, u64>,
    /// A hash of every run's steps.
    #[serde(serialize_with = "serialize_hexadecimal")]
    pub digest: u64,
    /// One entry for each kind of rule that was broken.
    pub findings: Vec<Finding>,
    /// Why the search did not cover all that it was asked to, and the remedy. The JSON field is `stopped`.
    #[serde(rename = "stopped", skip_serializing_if = "Option::is_none")]
    pub incomplete_reason: Option<String>,
    /// Throughput and latency, for a random search of the flash sale.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics: Option<Metrics>,
    /// The bounds and coverage of an exhaustive search.
    #[serde(flatten)]
    pub proof: Option<ProofSummary>,
    /// The shard of the seeds that was run, as `I/N`, unless that was all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<String>,
    /// The coverage of a hunt.
    #[serde(flatten)]
    pub hunt: Option<HuntSummary>,
}

/// One kind of violation.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Finding {
    /// The rule that was broken, such as `double-spend`.
    pub kind: String,
    /// How many runs broke it.
    pub runs: u64,
    /// The first seed that broke it.
    pub seed: u64,
    /// Where the example was saved.
    #[serde(rename = "trace", serialize_with = "serialize_lossy_path")]
    pub path: Option<PathBuf>,
    /// The number of requests and faults in the example.
    pub steps: usize,
    /// The number of faults in the example.
    pub faults: usize,
    /// What was wrong in the example.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The example's story, as text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub story: Option<String>,
    /// The shrunk example.
    #[serde(skip)]
    pub example: Option<Trace>,
}

fn serialize_hexadecimal<S: Serializer>(digest: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{digest:016x}"))
}

fn serialize_lossy_path<S: Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_ref().map(|path| path.to_string_lossy()).serialize(serializer)
}

impl Finding {
    /// Attaches the shrunk example, and takes `steps`, `faults`, `detail` and `story` from its story.
    pub fn set_counterexample(&mut self, example: Trace) {
        self.steps = example.story.count_actions();
        self.faults = example.story.count_steps(StepKind::Fault);
        self.detail = Some(example.story.detail.clone());
        self.story = Some(example.story.to_string());
        self.example = Some(example);
    }
}

impl Report {
    /// The finding of this kind, if there is one.
    pub fn finding(&self, kind: &str) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.kind == kind)
    }

    /// How often a fault or an event was counted.
    pub fn count(&self, name: &str) -> u64 {
        self.counts.get(name).copied().unwrap_or(0)
    }

    /// The report as one line of JSON.
    pub fn json(&self) -> String {
        serde_json::to_string(self).expect("a report has a JSON form")
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(in crate::report) fn build_violated_report() -> Report {
        let mut finding = Finding { kind: "double-spend".into(), runs: 2, seed: 12, ..Finding::default() };
        finding.set_counterexample(Trace::new(
            "sim",
            &(),
            crate::report::event_log::tests::build_sample_log(),
        ));
        let (design, findings) = ("a<b".into(), vec![finding]);
        Report { design, verdict: Verdict::Violated, runs: 9, digest: 255, findings, ..Report::default() }
    }

    #[test]
    fn json_has_the_documented_fields() {
        let expected = serde_json::json!({
            "design": "a<b", "verdict": "violated", "runs": 9, "round_trips": 0, "states": 0, "counts": {},
            "digest": "00000000000000ff",
            "findings": [{"kind": "double-spend", "runs": 2, "seed": 12, "trace": null, "steps": 2, "faults": 0,
                "detail": "paid once", "story": crate::report::event_log::tests::build_sample_log().to_string()}],
        });
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&build_violated_report().json()).unwrap(),
            expected
        );
    }
}
