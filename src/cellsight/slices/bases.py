"""Picks the evidence that a source offers, and describes its records by it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from cellsight.kernels import Ints
from cellsight.slices import kpis, paper, windows
from cellsight.slices.windows import Matrix

FEATURES = {
    "payload": windows.FEATURES,
    "blocks": windows.FEATURES,
    "kpi": kpis.FEATURES,
    "paper": paper.FEATURES,
}
"""For each basis of a verdict. A model holds one estimator for each basis that it was fitted on."""


class Described(NamedTuple):
    records: pl.DataFrame
    basis: str
    features: Matrix
    row_of_record: Ints
    """Each record's row of `features`, or `windows.IDLE`."""


class Describer:
    """Follows one source, by block sizes until it first shows a payload.

    `basis` holds it to "blocks" or to "paper" instead. KPI rows have only their own.
    """

    def __init__(self, basis: str | None = None) -> None:
        self._is_free = basis is None
        self._basis = "blocks"
        self._paper = paper.PaperWindows() if basis == "paper" else None
        self._windows = windows.Windows(by_payload=False)
        self._kpis = kpis.KpiHistory()

    def feed(self, records: pl.DataFrame) -> list[Described]:
        if self._paper:
            return [_by_paper(*self._paper.feed(records))]
        if "dl_mbps" not in records:
            return self._by_size(records)
        is_kpi = records["channel"] == "KPI"
        described = []
        for _, part in records.group_by(is_kpi.rle_id(), maintain_order=True):
            if part["channel"][0] == "KPI":
                described.append(Described(part, "kpi", *self._kpis.feed(part)))
            else:
                described += self._by_size(part)
        return described

    def finish(self) -> list[Described]:
        return [_by_paper(*self._paper.finish())] if self._paper and self._paper.is_fed else []

    def _by_size(self, records: pl.DataFrame) -> list[Described]:
        described = []
        if self._is_free and len(payloads := records["payload_len"].is_not_null().arg_true()):
            before, records = records[: payloads[0]], records[payloads[0] :]
            described.append(Described(before, self._basis, *self._windows.feed(before)))
            self._is_free, self._basis = False, "payload"
            self._windows = windows.Windows(by_payload=True)
        return [*described, Described(records, self._basis, *self._windows.feed(records))]


def describe(batches: Iterable[pl.DataFrame], basis: str | None = None) -> Iterator[Described]:
    """Run a `Describer` over a whole source."""
    describer = Describer(basis)
    for records in batches:
        yield from describer.feed(records)
    yield from describer.finish()


def feature_table(described: Described) -> pl.DataFrame:
    """Each record's features, after the columns that name it. An idle record has nulls."""
    records, basis, features, row_of_record = described
    columns = zip(FEATURES[basis], features.T, strict=True)
    table = pl.DataFrame({name: np.ascontiguousarray(c) for name, c in columns}, nan_to_null=True)
    if basis == "paper":
        return records.drop("payload_len", "sdus").hstack(table.select(paper.ENGINEERED))
    naming = ["time", "ue", "cell", "channel", "direction", "ue_id", "^label$"]
    return records.select(*naming, basis=pl.lit(basis)).hstack(
        windows.by_record(table, row_of_record)
    )


def _by_paper(records: pl.DataFrame, features: Matrix) -> Described:
    return Described(records, "paper", features, np.arange(len(records)))
