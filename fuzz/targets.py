"""Each target takes a file that the fuzzer made, and does with it what a user's command would."""

import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl

from cellsight import InputError, slices, storms
from cellsight.files import Source
from cellsight.learning import Model
from cellsight.live.cluster.messages import WITH_ECHOES, Envelope, Packer, UnreadableError, unpack
from cellsight.live.ordering import Sequencer
from cellsight.radio import records
from cellsight.signalling.survey import survey
from cellsight.slices import verdicts
from cellsight.slices.bases import describe
from cellsight.store.incidents import alert_table
from cellsight.storms.detector import Judge, Scorer
from cellsight.storms.models import MODELS
from cellsight.storms.xdr import read_labels
from cellsight.tables.writing import to_json_lines

PART = b"\n--part--\n"
"""Between names and parts. They are zipped afterwards, or the checksums would refuse them."""

SCHEMAS = {"procedures": WITH_ECHOES, "radio": records.SCHEMA}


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
    for estimator in Model.load(_zipped(path)).estimators.values():
        values = np.array([0, 1, -1e30, np.nan, np.inf], np.float32)
        estimator.probabilities(np.tile(values, (len(estimator.features), 1)).T)


def checkpoints(path: Path) -> None:
    Judge.restore(MODELS.load(), _zipped(path).read_bytes())


def messages(path: Path) -> None:
    """A collector's header, a line end, and its value.

    A checksum guards the value, so one that is CSV is first packed as a collector would.
    """
    header, _, value = path.read_bytes().partition(b"\n")
    with suppress(ValueError, pl.exceptions.PolarsError):
        envelope = Envelope.model_validate_json(header)
        _, value = next(Packer().pack(_csv_rows(value, envelope.holds)))
        header = envelope.header_for(value)
    try:
        envelope, rows = unpack(header, value)
    except UnreadableError as error:
        raise InputError("message", str(error)) from None
    if rows is not None and envelope.holds == "procedures":
        sequencer, judge = Sequencer(), Judge(MODELS.load())
        sequencer.add(rows, rows["seq"].to_numpy())
        scored = Scorer(MODELS.load()).push(sequencer.take(None))
        to_json_lines(alert_table(judge.push(scored) + judge.finish()))
    elif rows is not None:
        for described in describe([rows]):
            verdicts.Judge(verdicts.MODELS.load()).judge(described)


def _csv_rows(text: bytes, holds: str) -> pl.DataFrame:
    """This reading is the fuzzer's own, so a panic in it is no finding."""
    try:
        return pl.read_csv(text, schema=SCHEMAS[holds])
    except pl.exceptions.PanicException:
        raise ValueError("is not CSV") from None


def _zipped(path: Path) -> Path:
    pieces = path.read_bytes().split(PART)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in dict(zip(pieces[::2], pieces[1::2], strict=False)).items():
            archive.writestr(name[:50].decode("latin-1").replace("\0", "") or "_", content)
    return path


TARGETS = {it.__name__: it for it in (captures, logs, mac, tables, models, checkpoints, messages)}


def attempt(target: str, content: bytes, path: Path) -> str | None:
    path.write_bytes(content)
    try:
        TARGETS[target](path)
    except InputError as refusal:
        return str(refusal)
    return None
