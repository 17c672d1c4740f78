"""Each target takes a file that the fuzzer made, and does with it what a user's command would."""

import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from cellsight import InputError, slices, storms
from cellsight.files import Source
from cellsight.learning import Model
from cellsight.signalling.survey import survey
from cellsight.storms.xdr import read_labels

PART = b"\n--part--\n"
"""Between a model's names and parts. They are zipped afterwards, or the checksums would refuse."""


def captures(path: Path) -> None:
    survey([Source(path)])


def logs(path: Path) -> None:
    slices.classify(path)


def mac(path: Path) -> None:
    slices.classify(path, format="mac-pcap")


def tables(path: Path) -> None:
    for read in storms.detect, slices.classify, lambda path: read_labels(Source(path)):
        with suppress(InputError):
            read(path)


def models(path: Path) -> None:
    pieces = path.read_bytes().split(PART)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in dict(zip(pieces[::2], pieces[1::2], strict=False)).items():
            archive.writestr(name[:50].decode("latin-1").replace("\0", "") or "_", content)
    for estimator in Model.load(path).estimators.values():
        values = np.array([0, 1, -1e30, np.nan, np.inf], np.float32)
        estimator.probabilities(np.tile(values, (len(estimator.features), 1)).T)


TARGETS = {target.__name__: target for target in (captures, logs, mac, tables, models)}


def attempt(target: str, content: bytes, path: Path) -> str | None:
    path.write_bytes(content)
    try:
        TARGETS[target](path)
    except InputError as refusal:
        return str(refusal)
    return None
