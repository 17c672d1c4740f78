import time

import pytest

from cellsight.live.outlets import outlets
from tests.live.running import as_csv, loop


@pytest.fixture
def impatient(monkeypatch):
    """For a run that ends with work that cannot be done."""
    monkeypatch.setattr(outlets, "GRACE_S", 1)


@pytest.fixture
def offenders():
    return [f"00101000000000{n}" for n in range(1, 5)]


@pytest.fixture
def storm(offenders, tmp_path):
    """XDRs of a storm that is going on now."""
    rows = [row for imsi in offenders for row in loop(imsi, time.time() - 60, 25)]
    (path := tmp_path / "storm.csv").write_bytes(
        b"imsi,time\n" + as_csv(sorted(rows, key=lambda row: row["time"]))
    )
    return path


@pytest.fixture
def hook(tmp_path):
    """A command that notes its arguments, and fails for as long as there is a file `broken`."""

    class Hook:
        calls, broken = tmp_path / "calls", tmp_path / "broken"
        command = (str(tmp_path / "hook"), "a b; touch $HOME")

        def ran(self, action):
            lines = self.calls.read_text().splitlines() if self.calls.exists() else []
            return [it[2:] for line in lines if (it := line.split("|"))[1] == action]

    script = f'#!/bin/sh\n[ -e {Hook.broken} ] && exit 3\nIFS="|"\necho "$*" >> {Hook.calls}\n'
    (tmp_path / "hook").write_text(script)
    (tmp_path / "hook").chmod(0o700)
    return Hook()
