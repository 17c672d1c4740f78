"""Labels: which subscribers were storming, from when until when."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import polars as pl

from cellsight.errors import InputError

_log = logging.getLogger(__name__)


@dataclass
class Labelling:
    """Labels one recording's procedures, and checks that the table is about them."""

    recording: str
    labels: pl.DataFrame
    is_chosen: bool
    """The user named the table, so it may overrule the recording's own label column."""
    _is_checked: bool = field(default=False, init=False)

    def of(self, procedures: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        offenders: set[str] = set()
        own_offenders: set[str] = set()
        has_own = False
        for frame in procedures:
            if "label" in frame and frame["label"].count():
                has_own = True
                own_offenders |= _offenders(frame)
            labelled = _label(frame, self.labels)
            offenders |= _offenders(labelled)
            yield labelled
        if has_own and own_offenders != offenders and not self.is_chosen:
            raise InputError(
                self.recording,
                "its label column and the labels file beside it name different offenders: "
                "choose that file with --labels, or move it away",
            )
        listed = set(self.labels.filter(label="storm")["imsi"])
        if (unseen := listed - offenders) and not self._is_checked:
            _log.warning(
                "%s: %s of %s labelled offenders have no procedure during their storm: "
                "check the labels' IMSIs, and --timezone",
                *(self.recording, f"{len(unseen):,}", f"{len(listed):,}"),
            )
        self._is_checked = True


def _offenders(procedures: pl.DataFrame) -> set[str]:
    return set(procedures.filter(label="storm")["subscriber"].drop_nulls().unique())


def _label(procedures: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
    """An IMSI is normal outside its storms, also if it is not listed. A bare handle is unknown."""
    rows = procedures.drop("label", "behaviour", strict=False).with_row_index()
    time, start, end = pl.col("time"), pl.col("start"), pl.col("end")
    storms = (
        rows.select("index", "time", "subscriber")
        .join(labels.filter(label="storm"), left_on="subscriber", right_on="imsi")
        .filter((time >= start).fill_null(True), (time <= end).fill_null(True))
    )
    return rows.with_columns(
        label=pl.when(pl.col("index").is_in(storms["index"].implode()))
        .then(pl.lit("storm"))
        .when(pl.col("imsi").is_not_null())
        .then(pl.lit("normal"))
    ).drop("index")


def with_label_columns(frame: pl.DataFrame) -> pl.DataFrame:
    names = ("label", "behaviour")
    passed_on = {name: name if name in frame else pl.lit(None, pl.String) for name in names}
    return frame.select(pl.exclude(names), **passed_on)
