"""The findings that a question asks for, as TS 29.520's objects. Empty arrays are left out."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Any
from uuid import UUID

import polars as pl

from cellsight.epoch import from_us, to_us
from cellsight.server.nwdaf.findings import MAX_INCIDENTS, Found
from cellsight.server.nwdaf.requests import Extent, Question, Snssai, StormRequirement
from cellsight.storms.events import SECOND

ABNORMAL_BEHAVIOUR, SIGNALLING_STORM = "ABNORMAL_BEHAVIOUR", "SIGNALLING_STORM"
TOO_FREQUENT = "TOO_FREQUENT_SERVICE_ACCESS"

MAX_OBJECTS = 1000
"""In one report: the newest storms, or the groups with the highest levels."""

_LARGEST = 2**62
"""JSON's integers have no bounds, and a column's have."""
_NO_SD = "ffffff"  # TS 23.003, 28.4.2
_OPERATOR_IDENTIFIER = r"\.mnc\d+\.mcc\d+\.gprs$"  # TS 23.003, 9.1.2
_REFERENCE_POINTS = {"AMF": ["N1", "N2"], "SMF": ["N11"], "UPF": ["N4"]}


def select(question: Question, found: Found, now: datetime, among: pl.Expr) -> pl.DataFrame:
    """The matching incidents. `key` changes when there is something new to say about one."""
    among &= _is_in_time(question.extent, now)
    if question.event == SIGNALLING_STORM:
        storms = _storms(question, found.storms.filter(among), found.offenders)
        return storms.with_columns(key=pl.format("{} {}", "id", pl.col("supis").list.len()))
    levels = [it.excep_level for it in question.excep_requs or () if it.excep_id == TOO_FREQUENT]
    least = min((level or 0 for level in levels), default=0)
    offenders = found.offenders.filter(among, _is_offender(question), _reaches("level", least))
    return offenders.with_columns(key=pl.concat_str("id", "supi", ignore_nulls=True))


def report(question: Question, rows: pl.DataFrame, now: datetime) -> dict[str, Any]:
    """AnalyticsData, which is also the body of an EventNotification."""
    extent = question.extent
    objects = min(extent.max_object_nbr or MAX_OBJECTS, MAX_OBJECTS)
    supis = min(extent.max_supi_nbr or _LARGEST, MAX_INCIDENTS)
    if question.event == SIGNALLING_STORM:
        infos = {"signalStormInfos": _storm_infos(rows, objects, supis)}
    else:
        infos = {"abnorBehavrs": _behaviours(rows, objects, supis)}
    return _present(timeStampGen=_text(now), **infos)


def _is_in_time(extent: Extent, now: datetime) -> pl.Expr:
    start = to_us(extent.start_ts) if extent.start_ts else -_LARGEST
    end = to_us(extent.end_ts) if extent.end_ts else _LARGEST
    if (extent.offset_period or 0) < 0:
        start = max(start, to_us(now) + (extent.offset_period or 0) * SECOND)
    return (pl.col("last_seen") >= start) & (pl.col("first_seen") <= end)


def _is_offender(question: Question) -> pl.Expr:
    matches = _is_among(pl.col("supi"), question.wanted_ues())
    if question.dnns:
        matches &= _network(pl.col("dnn")).is_in(_networks(question.dnns))
    if question.snssais:
        slices = [f"{it.sst} {(it.sd or _NO_SD).lower()}" for it in question.snssais]
        matches &= pl.format("{} {}", "sst", pl.col("sd").fill_null(_NO_SD)).is_in(slices)
    return matches


def _storms(question: Question, storms: pl.DataFrame, offenders: pl.DataFrame) -> pl.DataFrame:
    """Each with the `supis` of those of its members that were asked about."""
    if question.dnns:
        dnns = pl.col("dnns").list.eval(_network(pl.element()))
        storms = storms.filter(_has_any(dnns, _networks(question.dnns)))
    if question.snssais:
        storms = storms.filter(_is_in_slices(question.snssais))
    storms = storms.filter(
        _has_any(pl.col("nf_types"), question.nf_types),
        _is_aimed_at(question.nf_instance_ids),
    )
    # Those who began a storm name it only in their next update.
    founders = storms.filter("is_open").explode("first_members").drop_nulls("first_members")
    storm_of = pl.col("id").replace_strict(
        founders["first_members"], founders["id"], default=None, return_dtype=pl.String
    )
    members = (
        offenders.head(len(offenders) if len(storms) else 0)
        .filter(_is_offender(question), pl.col("supi").is_not_null())
        .group_by(storm=pl.coalesce("storm", storm_of) if len(founders) else "storm")
        .agg(supis="supi")
    )
    storms = storms.join(members, on="storm", how="left", maintain_order="left").with_columns(
        pl.col("supis").fill_null([])
    )
    if question.wanted_ues() is not None:
        storms = storms.filter(pl.col("supis").list.len() > 0)
    if requirements := question.sig_storm_reqs:
        storms = storms.filter(pl.any_horizontal(map(_meets, requirements)))
        if all(named := [it.supis for it in requirements]):
            wanted = [supi for supis in named for supi in supis or ()]
            is_wanted = pl.element().is_in(wanted)
            storms = storms.with_columns(pl.col("supis").list.filter(is_wanted))
    return storms


def _meets(it: StormRequirement) -> pl.Expr:
    """Counts are those of the whole storm or, with `thrPeriod`, of that long at its mean rate."""
    span_s = ((pl.col("last_seen") - pl.col("first_seen")) / SECOND).clip(1)
    period_s = min(it.thr_period, _LARGEST) if it.thr_period and it.thr_period > 0 else _LARGEST
    share = (period_s / span_s).clip(upper_bound=1)
    return (
        _is_aimed_at(it.tgt_nf_instance_ids)
        & _is_among(pl.col("cause"), it.tgt_cause_ids)
        & _has_any(pl.col("supis"), it.supis)
        & _reaches(pl.coalesce("messages", "procedures") * share, it.sig_freq_thr)
        & _reaches(pl.col("procedures") * share, it.ue_req_thr)
        & _reaches(pl.max_horizontal("subscribers", pl.col("supis").list.len()), it.ue_num_thr)
    )


def _is_aimed_at(instances: list[UUID] | None) -> pl.Expr:
    return _has_any(pl.col("instances"), map(str, instances) if instances else None)


def _is_in_slices(wanted: list[Snssai]) -> pl.Expr:
    """A storm's evidence lists its SSTs and its SDs apart."""
    sds_of = defaultdict(set)
    for it in wanted:
        sds_of[it.sst].add((it.sd or _NO_SD).lower())
    return pl.any_horizontal(
        _has_any(pl.col("ssts"), [str(sst)])
        & _has_any(pl.col("sds"), None if _NO_SD in sds else sds)
        for sst, sds in sds_of.items()
    )


def _behaviours(offenders: pl.DataFrame, objects: int, supis: int) -> list[dict[str, Any]]:
    """A subscriber is named once: for an open incident if it has one, else for its worst."""
    supi = pl.col("supi")
    groups = (
        offenders.lazy()
        .sort("is_open", "level", descending=True, maintain_order=True)
        .filter(supi.is_first_distinct() | supi.is_null())
        .filter(supi.cum_count() <= supis)
        .group_by("is_open", "dnn", "sst", "sd", maintain_order=True)
        .agg(supi.drop_nulls(), pl.col("level").max(), pl.col("first_seen").min())
        .head(objects)
        .collect()
    )
    return [
        _present(
            supis=names,
            excep={
                "excepId": TOO_FREQUENT,
                "excepLevel": level,
                "excepTrend": "UNKNOW" if is_open else "DOWN",  # as TS 29.520 spells it
            },
            dnn=dnn,
            snssai=None if sst is None else _present(sst=sst, sd=sd),
            addtMeasInfo={"circums": [{"tm": _text(from_us(first))}]},
        )
        for is_open, dnn, sst, sd, names, level, first in groups.iter_rows()
    ]


def _storm_infos(storms: pl.DataFrame, objects: int, supis: int) -> list[dict[str, Any]]:
    newest = storms.sort("is_open", "last_seen", "id", descending=True).head(objects)
    rows = newest.select("instances", "cause", "supis", "nf_types", "messages", "procedures")
    infos = []
    for instances, cause, members, nf_types, messages, procedures in rows.iter_rows():
        named = sorted(set(members))[:supis]
        supis -= len(named)
        counts = _present(recvSigNum=messages, recvSigNumFromUe=procedures)
        signalling = _present(
            impactRefPoints=[point for kind in nf_types for point in _REFERENCE_POINTS[kind]],
            sigAnalytics=[counts] if counts else None,
        )
        infos.append(
            _present(
                tgtNfInstanceIds=instances,
                sigStormCauses=[cause],
                srcSupis=named,
                sigInfo=[signalling] if signalling else None,
            )
        )
    return infos


def _is_among(column: pl.Expr, wanted: list[str] | None) -> pl.Expr:
    return pl.lit(True) if wanted is None else column.is_in(_texts(wanted))


def _has_any(column: pl.Expr, wanted: Iterable[str] | None) -> pl.Expr:
    if wanted is None:
        return pl.lit(True)
    return column.list.eval(pl.element().is_in(_texts(wanted))).list.any()


def _reaches(value: pl.Expr | str, least: int | None) -> pl.Expr:
    value = pl.col(value) if isinstance(value, str) else value
    return value.fill_null(0) >= min(max(least or 0, 0), _LARGEST)


def _texts(texts: Iterable[str]) -> pl.Series:
    return pl.Series([list(texts)], dtype=pl.List(pl.String))


def _network(dnn: pl.Expr) -> pl.Expr:
    return dnn.str.to_lowercase().str.replace(_OPERATOR_IDENTIFIER, "")


def _networks(dnns: list[str]) -> list[str]:
    return pl.select(_network(pl.lit(pl.Series(dnns)))).to_series().to_list()


def _text(time: datetime) -> str:
    return time.isoformat(timespec="microseconds").replace("+00:00", "Z")


def _present(**members: Any) -> dict[str, Any]:
    return {name: value for name, value in members.items() if value is not None and value != []}
