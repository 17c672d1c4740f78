"""How soon the command answers, and how long the one compile takes."""

import tempfile
from collections.abc import Iterator

from benchmarks.harness import CELLSIGHT, Bench, Figure, cellsight, process
from cellsight.demo import CAPTURE, LOG


def rows(bench: Bench) -> Iterator[Figure]:
    yield Figure("`--help`", f"{cellsight('--help', repeats=5).seconds:.2f} s", "0.2 s")
    for name, arguments in {
        "storms detect": ["storms", "detect", CAPTURE],
        "slices classify": ["slices", "classify", LOG],
        "demo": ["demo", "--out", bench.folder / "demo"],
    }.items():
        with tempfile.TemporaryDirectory() as empty:
            command = ["env", f"NUMBA_CACHE_DIR={empty}", *CELLSIGHT, *arguments]
            first, later = process(*command), process(*command, repeats=3)
        yield Figure(f"`{name}`, first run, with compiling", f"{first.seconds:.1f} s", "30 s")
        yield Figure(f"`{name}`, later runs", f"{later.seconds:.2f} s")
