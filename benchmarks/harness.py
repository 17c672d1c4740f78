"""How a cost is measured, and what a line of the results holds.

A group of benchmarks is a module with `rows(bench)`, which yields `Row`s and `Figure`s and is
named in `__main__.GROUPS`. Its peers are scripts in `peers/`. A group asserts that both sides
gave the same answers before it yields their row.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CELLSIGHT = (sys.executable, "-m", "cellsight")

# Linux counts the parent's memory into a child's peak, so a small process does the starting.
_LAUNCHER = """
import json, os, subprocess, sys, time
with open(sys.argv[1], "wb") as out:
    start = time.perf_counter()
    _, status, used = os.wait4(subprocess.Popen(sys.argv[2:], stdout=out).pid, 0)
seconds = time.perf_counter() - start
print(json.dumps([seconds, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024]))
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    cpu_s: float
    peak_mb: float | None = None


@dataclass(frozen=True)
class Row:
    work: str
    count: int
    unit: str
    ours: Cost
    peer: str = ""
    theirs: Cost | None = None
    target: str = ""


@dataclass(frozen=True)
class Figure:
    """A result that is no throughput, such as a percentile of latency."""

    work: str
    value: str
    target: str = ""


@dataclass(frozen=True)
class Bench:
    folder: Path
    """Generated inputs stay here from one run to the next."""
    shared: Path | None
    """The folder of full recordings, where it is present. No headline row needs it."""
    is_huge: bool
    """Also measure memory at ten times the usual size."""

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
        """An input, which `make` writes unless an earlier run has."""
        path = self.folder / name
        if not path.exists():
            unfinished = path.with_name(f"unfinished-{name}")
            make(unfinished)
            unfinished.rename(path)
        return path


def process(*command: object, stdout: Path | str = "/dev/null", repeats: int = 1) -> Cost:
    """A whole process from start to exit; the best of `repeats`."""

    def once() -> Cost:
        launch = [sys.executable, "-S", "-c", _LAUNCHER, stdout, *command]
        done = subprocess.run([*map(str, launch)], capture_output=True, text=True, cwd=ROOT)
        if done.returncode:
            raise RuntimeError(f"{' '.join(map(str, command))} failed: {done.stderr[-2000:]}")
        return Cost(*json.loads(done.stdout))

    return min(once() for _ in range(repeats))


def cellsight(*arguments: object, repeats: int = 1) -> Cost:
    return process(*CELLSIGHT, *arguments, repeats=repeats)


def peer(name: str, *arguments: object, repeats: int = 1) -> Cost:
    """The script `peers/<name>.py`."""
    return process(sys.executable, "-m", f"benchmarks.peers.{name}", *arguments, repeats=repeats)


def call(work: Callable[[], object], repeats: int = 3) -> Cost:
    """A call within this process; the best of `repeats`, so that warming up is left out."""

    def once() -> Cost:
        start, cpu_start = time.perf_counter(), time.process_time()
        work()
        return Cost(time.perf_counter() - start, time.process_time() - cpu_start)

    return min(once() for _ in range(repeats))
