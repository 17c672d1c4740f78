"""Runs the groups, and prints each one's results as Markdown."""

import argparse
from collections.abc import Iterable
from importlib import import_module

from benchmarks.harness import ROOT, Bench, Cost, Figure, Row

GROUPS = ("captures", "slices", "storms", "live", "server", "analytics", "startup")
HEADER = ("Work", "Size", "Time", "Per second", "Peak", "Peer", "Its time", "Its peak", "Ratio")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}")
    parser.add_argument("--huge", action="store_true", help="also inputs of 5 GB")
    asked = parser.parse_args()
    if unknown := set(asked.groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(unknown)}")
    folder, shared = ROOT / "out" / "bench", ROOT.parent / "shared" / "data"
    folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(folder, shared if shared.is_dir() else None, asked.huge)
    for group in asked.groups or GROUPS:
        print(f"\n### {group.capitalize()}", flush=True)
        _print_tables(import_module(f"benchmarks.{group}").rows(bench))


def _print_tables(results: Iterable[Row | Figure]) -> None:
    figures, has_header = [], False
    for result in results:
        if isinstance(result, Figure):
            figures.append(result)
            continue
        if not has_header:
            _print_header(*HEADER, "Target")
            has_header = True
        _print_line(*_cells(result))
    if figures:
        _print_header("Work", "Measured", "Target")
    for figure in figures:
        _print_line(figure.work, figure.value, figure.target)


def _cells(row: Row) -> list[str]:
    ours, theirs = row.ours, row.theirs
    cells = [row.work, f"{row.count:,} {row.unit}", _time(ours), _rounded(row.count / ours.seconds)]
    if theirs is None:
        return [*cells, _peak(ours), "", "", "", "", row.target]
    ratio = _rounded(theirs.seconds / ours.seconds)
    return [*cells, _peak(ours), row.peer, _time(theirs), _peak(theirs), ratio, row.target]


def _time(cost: Cost) -> str:
    is_short = cost.seconds < 0.1
    return f"{_rounded(cost.seconds * 1000)} ms" if is_short else f"{_rounded(cost.seconds)} s"


def _peak(cost: Cost) -> str:
    return "" if cost.peak_mb is None else f"{cost.peak_mb:,.0f} MB"


def _rounded(number: float) -> str:
    return f"{float(f'{number:.3g}'):,.10g}"


def _print_header(*names: str) -> None:
    print()
    _print_line(*names)
    print("|---" * len(names) + "|")


def _print_line(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
