"""Any error but an InputError is a finding, and so are 30 s on one input and 3 GB of memory."""

import argparse
import logging
import os
import re
import sys
import tempfile
import traceback
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def main() -> None:
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument("target", help="a function in fuzz/targets.py, such as captures")
    parser.add_argument("seconds", type=int)
    asked = parser.parse_args()
    folder = ROOT / "out" / "fuzz" / asked.target
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    # Marked kernels hold this process's addresses, so they must not reach the usual cache. Bounds
    # are checked even in the helpers that promise to keep to them.
    scratch = Path(tempfile.mkdtemp(dir=folder))
    os.environ |= {"NUMBA_CACHE_DIR": str(scratch), "NUMBA_BOUNDSCHECK": "1"}
    os.environ["POLARS_MAX_THREADS"] = "1"
    logging.disable()

    import atheris
    from polars.exceptions import PanicException

    from fuzz.kernel_coverage import instrument_kernels

    report = instrument_kernels()
    with atheris.instrument_imports(include=["cellsight"], exclude=_modules_with_kernels()):
        from fuzz import seeds, targets
    _shrink_tables()

    def try_one(content: bytes) -> None:
        try:
            targets.attempt(asked.target, content, scratch / "input")
        except (Exception, PanicException) as error:  # noqa: BLE001 - go on to the next finding
            _keep(error, content, folder)
        report()

    for number, seed in enumerate(getattr(seeds, asked.target)(scratch / "seed")):
        (corpus / f"seed-{number}").write_bytes(seed)
        targets.attempt(asked.target, seed, scratch / "input")  # compiles before the clock starts
    limits = [f"-max_total_time={asked.seconds}", "-timeout=30", "-rss_limit_mb=3000"]
    atheris.Setup([sys.argv[0], str(corpus), f"-artifact_prefix={folder}/", *limits], try_one)
    atheris.Fuzz()


def _keep(error: BaseException, content: bytes, folder: Path) -> None:
    """The first input that raises an error at each place."""
    frames = traceback.extract_tb(error.__traceback__)
    place = [frame for frame in frames if frame.filename.startswith(str(ROOT / "src"))] or frames
    finding = folder / f"finding-{Path(place[-1].filename).stem}-{place[-1].name}"
    if not (finding := finding.with_suffix(f".{type(error).__name__}")).exists():
        finding.write_bytes(content)
        print(f"FINDING {finding}", *traceback.format_exception(error), sep="\n", flush=True)


def _shrink_tables() -> None:
    """So that each run starts sooner, and that a small input can fill them."""
    from cellsight.capture import framing, http, sctp, tcp
    from cellsight.signalling.decoding import pfcp, sbi

    framing.MAX_STREAMS = tcp.MAX_STREAMS = http.MAX_UNFINISHED = 16
    sctp.REMEMBERED_CHUNKS = pfcp.REMEMBERED_MESSAGES = sbi.AWAITED_REQUESTS = 16


def _modules_with_kernels() -> list[str]:
    """Numba could not compile the bytecode that Atheris makes of these."""
    source = ROOT / "src"
    return [
        ".".join(path.relative_to(source).with_suffix("").parts)
        for path in source.rglob("*.py")
        if re.search(r"^@(kernel|helper|unchecked)", path.read_text(), re.MULTILINE)
    ]


if __name__ == "__main__":
    main()
