"""Inputs on which the fuzzer once found a fault are now read, or refused in one line."""

from pathlib import Path

import pytest

from fuzz import targets

FINDINGS = sorted((Path(targets.__file__).parent / "findings").glob("*/*"))


@pytest.mark.parametrize("finding", FINDINGS, ids=lambda it: f"{it.parent.name}/{it.name}")
def test_a_finding_is_read_or_refused(finding, tmp_path):
    refusal = targets.attempt(finding.parent.name, finding.read_bytes(), tmp_path / "input")
    assert "\n" not in (refusal or "")
