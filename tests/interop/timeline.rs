//! The timeline page, as Chromium lays it out.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use redouble_sim::report::{EventLog, StepKind, render_timeline};

use crate::support::run;

const HOSTILE: &str = "</td><img src=x onerror=\"document.title='x'\"><script>alert(1)</script>";

/// Replaces the page with what the browser made of it.
const PROBE: &str = r#"<script>
const all = selector => [...document.querySelectorAll(selector)];
const box = element => element.getBoundingClientRect();
const bars = all('.bar').map(box), lanes = all('th.lane').map(box);
const facts = {
    foreign: all('img, script, link, iframe').length - 1,
    loaded: performance.getEntriesByType('resource').length,
    lanes: lanes.length,
    hostileIsText: all('.step')[0].textContent.includes('<img src=x'),
    barIsUnbroken: bars.length === 3 && bars.slice(1).every((bar, i) => bar.top <= bars[i].bottom),
    barIsInItsLane: bars.every(bar => bar.left >= lanes[0].left && bar.right <= lanes[0].right),
    culprit: all('#culprit .step')[0].textContent,
    culpritIsColoured: getComputedStyle(all('#culprit')[0]).backgroundColor !== 'rgba(0, 0, 0, 0)',
    balances: all('td.gauge').map(cell => cell.textContent),
    fits: document.documentElement.scrollWidth <= innerWidth,
};
document.body.textContent = 'FACTS' + JSON.stringify(facts) + 'FACTS';
</script>"#;

#[test]
fn chromium_shows_lanes_bars_and_hostile_text_as_text() {
    let mut story = EventLog { title: HOSTILE.into(), finding: HOSTILE.into(), ..EventLog::default() };
    story.detail = HOSTILE.into();
    let (first, second) = (story.intern_actor(HOSTILE), story.intern_actor("worker 1"));
    story.record_gauge(HOSTILE, 100);
    story.push_step(1, Some(first), StepKind::Redis, HOSTILE.repeat(9));
    story.acquire_lock(first, HOSTILE);
    story.push_step(2, Some(first), StepKind::Fault, "pause");
    story.push_step(5001, None, StepKind::Note, "the lock runs out");
    story.release_lock(HOSTILE, true);
    story.violation_step = Some(story.push_step(5002, Some(second), StepKind::Sql, "COMMIT"));
    story.record_gauge(HOSTILE, 40);

    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page.html");
    fs::write(&page, render_timeline(&story) + PROBE).unwrap();
    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--disable-background-networking", "--window-size=1000,800"]);
    // Chromium will not start its sandbox as root.
    chromium.args((folder.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
    let dom =
        run(chromium.arg(format!("--user-data-dir={}", folder.path().display())).arg("--dump-dom").arg(page));

    let facts: serde_json::Value = serde_json::from_str(dom.split("FACTS").nth(1).unwrap()).unwrap();
    let expected = serde_json::json!({
        "foreign": 0, "loaded": 0, "lanes": 2, "hostileIsText": true, "barIsUnbroken": true,
        "barIsInItsLane": true, "culprit": "COMMIT", "culpritIsColoured": true,
        "balances": ["100", "100", "100", "40"], "fits": true,
    });
    assert_eq!(facts, expected);
}
