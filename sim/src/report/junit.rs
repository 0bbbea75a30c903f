//! Reports as JUnit XML.

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::{Finding, Report, Verdict};

/// JUnit XML with one test case for each report.
pub fn render_junit(suite: &str, reports: &[Report]) -> String {
    let mut cases = TestSuite::new(suite);
    cases.add_test_cases(reports.iter().map(|report| build_test_case(report, suite)));
    let mut document = quick_junit::Report::new("redouble");
    document.add_test_suite(cases);
    document.to_string().expect("writing to a string cannot fail")
}

fn build_test_case(report: &Report, suite: &str) -> TestCase {
    let status = match report.verdict {
        Verdict::Held | Verdict::Proved => TestCaseStatus::success(),
        Verdict::Incomplete => {
            let mut status = TestCaseStatus::non_success(NonSuccessKind::Error);
            let reason =
                report.incomplete_reason.as_deref().unwrap_or("the search was stopped before its end");
            status.set_type("incomplete").set_message(reason);
            status
        }
        Verdict::Violated => {
            let kinds: Vec<&str> = report.findings.iter().map(|finding| finding.kind.as_str()).collect();
            let stories: Vec<String> = report.findings.iter().map(format_finding).collect();
            let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
            status.set_type("violated").set_message(kinds.join(", ")).set_description(stories.join("\n"));
            status
        }
    };
    let shard_suffix = report.shard.as_ref().map(|shard| format!(" (shard {shard})")).unwrap_or_default();
    let mut case = TestCase::new(format!("{}{shard_suffix}", report.design), status);
    case.set_classname(suite).set_system_out(report.json());
    case
}

fn format_finding(finding: &Finding) -> String {
    let mut text = format!("{} in {} runs, first with seed {}\n", finding.kind, finding.runs, finding.seed);
    text.extend(finding.example.iter().map(|example| example.story.to_string()));
    text.extend(finding.path.iter().map(|path| format!("trace: {}\n", path.display())));
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::summary::tests::build_violated_report;

    #[test]
    fn junit_counts_verdicts_and_escapes_text() {
        let incomplete = Report { verdict: Verdict::Incomplete, ..Report::default() };
        let xml = render_junit("sim", &[build_violated_report(), incomplete, Report::default()]);
        for expected in ["tests=\"3\"", "failures=\"1\"", "errors=\"1\"", "a&lt;b", "SET &lt;lock&gt;"] {
            assert!(xml.contains(expected), "{expected} is missing from {xml}");
        }
    }

    #[test]
    fn each_shard_has_its_own_test_name() {
        let report = Report { design: "ledger".into(), shard: Some("2/3".into()), ..Report::default() };
        assert!(render_junit("sim", &[report]).contains("name=\"ledger (shard 2/3)\""));
    }
}
