"""Tables of procedures: the storm paper's XDRs, our own output read back, and labels."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import polars as pl
import polars.selectors as cs

from cellsight.files import Source
from cellsight.signalling.procedures import OUTCOMES, PROCEDURES, SCHEMA
from cellsight.storms.xdr_ids import Numbering
from cellsight.tables import SPAN, Column, Table, TableOptions, kinds, read_table
from cellsight.tables.cells import Kind, Spellings
from cellsight.tables.sorting import in_order

_LABELS = {
    **dict.fromkeys(["storm", "1", "true", "attack", "abnormal", "ddos", "malicious"], "storm"),
    **dict.fromkeys(["normal", "0", "false", "benign"], "normal"),
}
_PROCEDURES = {
    **{name: name for name in PROCEDURES},
    **dict.fromkeys(["PDU session establishment", "PDU establishment"], "pdu_establish"),
    **dict.fromkeys(["PDU session modification", "PDU modification"], "pdu_modify"),
    "PDU session release": "pdu_release",
}
_OUTCOMES = {
    **{name: name for name in OUTCOMES},
    **dict.fromkeys(["ok", "accept", "accepted", "successful"], "success"),
    **dict.fromkeys(["rejected", "fail", "failed", "failure"], "reject"),
}

_IMSI = Column("imsi", kinds.imsi, ("SUPI", "User IMSI", "IMSI Number"))
_BEHAVIOUR = Column("behaviour", kinds.word, ("behavior",))
_LABEL_HEADERS = ("Class", "is_attack")
_TIME_HEADERS = (
    *("XdrCreatedTime", "XdrCreateTime", "XdrCreationTime", "XdrTime"),
    *("CreatedTime", "CreateTime", "CreationTime", "created_at"),
    *("timestamp", "datetime", "start_time", "event_time"),
)
_BEARER_HEADERS = ("BearerCreatedTime", "BearerCreateTime", "BearerCreationTime", "Bearer Start")

_NAMED = [
    Column("time", kinds.time, _TIME_HEADERS, required=True),
    Column("bearer_time", kinds.time, _BEARER_HEADERS, stands_in_for="time"),
    replace(_IMSI, required=True),
    Column("subscriber", stands_in_for="imsi"),
    Column("procedure", kinds.one_of(_PROCEDURES, pl.Enum(PROCEDURES))),
    Column("outcome", kinds.one_of(_OUTCOMES, pl.Enum(OUTCOMES))),
    Column("dnn", kinds.word, ("APN",)),
    *(
        Column(name, kinds.word)
        for name in ("cause", "sd", "registration_type", "rrc_cause", "interfaces")
    ),
    *(
        Column(f"{node}_ip", kinds.node_address, (f"{node} address", f"{node} IP address", node))
        for node in ("gnb", "amf", "smf", "upf")
    ),
    Column("ue_ip", kinds.address),
]
_KINDS: dict[object, Kind] = {
    pl.String: kinds.text,
    pl.Int64: kinds.integer,
    pl.Datetime: kinds.time,
}
_REST = [
    Column(name, _KINDS[dtype.base_type()])
    for name, dtype in SCHEMA.items()
    if name not in {column.name for column in _NAMED}
]
_PASSED_ON = [
    Column("label", kinds.one_of(_LABELS, pl.Categorical(), strict=False), _LABEL_HEADERS),
    _BEHAVIOUR,
]

_OUR_OWN = {"id", "time", "subscriber", "procedure", "outcome"}


@dataclass
class EarlierPieces:
    """What is kept between the pieces of a table that grows."""

    numbering: Numbering = field(default_factory=Numbering)
    spellings: dict[str, Spellings] = field(default_factory=dict)


def is_xdr(table: Table) -> bool:
    return table.fits(_NAMED)


def read_xdr(
    source: Source,
    options: TableOptions | None = None,
    *,
    with_ids: bool = True,
    earlier: EarlierPieces | None = None,
) -> Iterator[pl.DataFrame]:
    """Procedures in order of `settled_at`, with `label` and `behaviour` where the table has them.

    Neither the rows nor their ids depend on the order of the file's rows. A table that names no
    procedure holds PDU sessions that were established, as the paper's does.
    """
    earlier = earlier or EarlierPieces()
    table = Table(source, options, earlier.spellings)
    columns = _NAMED + _REST
    found = table.found(columns + _PASSED_ON)
    if found >= _OUR_OWN:
        # A capture's procedure may name nobody, and is still one of its rows.
        columns = [replace(c, required=c.name == "time", stands_in_for=None) for c in columns]
    else:
        # Another's `id` may be a row number, a cell or a file.
        columns = [column for column in columns if column.name != "id"]
    passed_on = [column for column in _PASSED_ON if column.name in found]
    numbering = earlier.numbering if with_ids else None
    frames = source.ahead(table.read(columns + passed_on))
    for frame in source.ahead(in_order(map(_settled, frames), "settled_at")):
        rows = _completed(frame, found, numbering).select(
            *SCHEMA, *(column.name for column in passed_on)
        )
        yield pseudonyms.procedures(rows) if (pseudonyms := table.options.pseudonyms) else rows


def read_labels(source: Source, options: TableOptions | None = None) -> pl.DataFrame:
    """`imsi`, `label` (storm or normal), `behaviour`, `start` and `end`."""
    columns = [
        replace(_IMSI, aliases=(*_IMSI.aliases, "subscriber"), required=True),
        Column("label", kinds.one_of(_LABELS), _LABEL_HEADERS, required=True),
        _BEHAVIOUR,
        *SPAN,
    ]
    labels = pl.concat(read_table(source, columns, options)).cast({"behaviour": pl.String})
    pseudonyms = options.pseudonyms if options else None
    return labels.with_columns(pseudonyms.names(labels["imsi"])) if pseudonyms else labels


def _first_of(frame: pl.DataFrame, *names: str) -> pl.Expr:
    present = [name for name in names if name in frame]
    return pl.coalesce(present) if frame[present[0]].has_nulls() else pl.col(present[0])


def _settled(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(
        settled_at=_first_of(frame, "settled_at", "end_time", "time", "bearer_time")
    )


def _completed(frame: pl.DataFrame, found: set[str], numbering: Numbering | None) -> pl.DataFrame:
    frame = frame.with_columns(
        time=_first_of(frame, "time", "bearer_time"),
        subscriber=_first_of(frame, "imsi", "subscriber"),
    )
    if "procedure" not in found:
        frame = frame.with_columns(procedure=pl.lit("pdu_establish"))
    if "outcome" not in found:
        frame = frame.with_columns(outcome=_implied_outcome(found))
    if found >= _OUR_OWN:
        frame = _with_ties_broken(frame, "end_time", "id")
    else:
        frame = _with_ties_broken(frame, "subscriber", "time")
        frame = numbering.with_ids(frame) if numbering else frame
    absent = {name: pl.lit(None, dtype) for name, dtype in SCHEMA.items() if name not in frame}
    return frame.with_columns((cs.categorical() | cs.enum()).cast(pl.String), **absent)


def _implied_outcome(found: set[str]) -> pl.Expr:
    if "bearer_time" in found:
        has_bearer = pl.col("bearer_time").is_not_null()
        return pl.when(has_bearer).then(pl.lit("success")).otherwise(pl.lit("unknown"))
    return pl.lit("unknown" if "procedure" in found else "success")


def _with_ties_broken(frame: pl.DataFrame, *first: str) -> pl.DataFrame:
    """Rows of one instant go by their content, which the file's order cannot change."""
    times = frame["settled_at"]
    is_tied = (times == times.shift(1)) | (times == times.shift(-1))
    if not is_tied.any():
        return frame
    leading = [name for name in ("settled_at", *first) if name in frame]
    tied = is_tied.arg_true()
    rows = frame.with_row_index()
    ranked = rows[tied].sort(*dict.fromkeys([*leading, *frame.columns]))
    return frame[rows["index"].scatter(tied, ranked["index"])]
