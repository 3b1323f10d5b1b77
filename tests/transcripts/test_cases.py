"""The project's own cases, and public data that providers accepted."""

import json
from pathlib import Path

import pytest

from gitstate.transcripts import check_bytes, check_history, repair_bytes, repair_history
from tests.support import DATA, needs_data
from tests.transcripts.histories import codes

FOLDER = Path(__file__).parent / "cases"
CASES = json.loads((FOLDER / "manifest.json").read_bytes())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_a_case_gets_its_verdict_and_repair(case):
    data = (FOLDER / case["file"]).read_bytes()
    report, repair = check_bytes(data), repair_bytes(data)
    assert report.format == case["format"]
    if case["verdict"] == "healthy":
        assert (report.errors, repair.data, repair.changes) == ((), data, ())
    else:
        assert codes(report) == [case["fault"]]
        assert case["fault"] in [change.code for change in repair.changes]
    warned = ["missing-result"] if "call-never-answered" in case["file"] else []
    assert [finding.code for finding in check_bytes(repair.data).findings] == warned
    assert [kept for kept in case["keep"] if kept.encode() not in repair.data] == []


@needs_data
def test_real_transcripts_are_healthy_as_bytes_and_as_records():
    paths = sorted((DATA / "transcripts").iterdir())
    assert len(paths) >= 9
    for path in paths:
        data = path.read_bytes()
        report = check_bytes(data)
        assert (report.findings, repair_bytes(data).data) == ((), data), path
        if path.suffix == ".jsonl":
            assert check_history([json.loads(line) for line in data.splitlines()]) == report


@needs_data
def test_accepted_requests_are_ready_to_send():
    paths = sorted((DATA / "requests").glob("*/*.json"))
    assert len(paths) >= 133
    for path in paths:
        messages = json.loads(path.read_bytes())
        for format in (None, path.parent.name):
            assert check_history(messages, format=format, ready=True).errors == (), path
            assert repair_history(messages, format=format, ready=True).messages == messages
