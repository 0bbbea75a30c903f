import subprocess
import sys
from xml.etree import ElementTree

import pytest
from redouble import SearchFailure, hunt, prove, replay


def test_a_finding_fails_with_the_story_and_replays(tmp_path):
    with pytest.raises(SearchFailure, match="(?s)SET count 1.*lost-update") as failure:
        hunt("plans/bug.toml", faults=[], out=tmp_path)
    [timeline] = failure.value.timelines
    assert "lost-update" in timeline.read_text()
    with pytest.raises(SearchFailure, match="lost-update"):
        replay(timeline.with_suffix(".json"))


def test_a_correct_plan_passes():
    assert hunt("plans/ok.toml", runs=3, keep_going=True)


def test_prove_passes_only_a_correct_plan(tmp_path):
    assert "proved" in prove("plans/ok.toml", max_faults=0)
    with pytest.raises(SearchFailure, match="lost-update"):
        prove("plans/bug.toml", out=tmp_path)


def test_a_missing_plan_fails():
    with pytest.raises(SearchFailure, match="missing.toml") as failure:
        hunt("missing.toml")
    assert failure.value.status == 2


def test_the_timeline_is_attached_to_the_junit_report(tmp_path):
    source = tmp_path / "test_inner.py"
    source.write_text(
        f"from redouble import hunt\ndef test():\n    hunt('plans/bug.toml', out={str(tmp_path)!r})\n"
    )
    subprocess.run(
        [sys.executable, "-m", "pytest", source, f"--junit-xml={tmp_path}/report.xml"], check=False
    )
    attachment = ElementTree.parse(tmp_path / "report.xml").find(".//property[@name='redouble_timeline']")
    assert attachment.get("value") == str(next(tmp_path.glob("*.html")))
