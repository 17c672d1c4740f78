"""Deals procedures out to partitions by subscriber.

A subscriber's first rows may go out under a handle, and so to another partition than its IMSI's.
The row that links the two is preceded by *echoes* of the handle's recent rows, and is itself echoed
to the handle's partition. Echoes go into the windows, and are neither judged nor stored.
"""

import polars as pl

from cellsight.live.detection import MEMORY_NS
from cellsight.live.ordering import NO_ROWS
from cellsight.storms.keys import to_keys

MAX_REMEMBERED = 1 << 20
"""Rows of handles. Only ciphered N2 alone, in a network of millions, comes near it."""


class Router:
    def __init__(self, partitions: int) -> None:
        self._partitions = partitions
        self._of_handles = NO_ROWS

    def route(self, rows: pl.DataFrame) -> dict[int, pl.DataFrame]:
        """For each partition that gets any, its rows in order, with `is_echo` if any may be one."""
        if rows.is_empty():
            return {}
        remembered = pl.concat([self._of_handles, rows.filter(pl.col("imsi").is_null())])
        routed = rows.with_columns(partition=self._partition_of(rows["subscriber"]))
        if len(links := routed.drop_nulls(["aliases", "subscriber"])):
            echoes, remembered = self._follow(links, remembered)
            routed = pl.concat([*echoes, routed.with_columns(is_echo=False)])
            routed = routed.sort("seq", maintain_order=True)
        recent = remembered.filter(pl.col("seq") >= rows["seq"][-1] - MEMORY_NS)
        self._of_handles = recent.tail(MAX_REMEMBERED).rechunk()
        parts = routed.partition_by("partition", as_dict=True, include_key=False)
        return {number: part for (number,), part in parts.items()}

    def _partition_of(self, subscribers: pl.Series) -> pl.Series:
        return pl.Series(to_keys(subscribers) % self._partitions, dtype=pl.Int64)

    def _follow(
        self, links: pl.DataFrame, remembered: pl.DataFrame
    ) -> tuple[list[pl.DataFrame], pl.DataFrame]:
        """The echoes for these links, and the remembered rows under their new names."""
        handles = links["aliases"].str.split(" ")
        is_named = pl.col("subscriber").is_in(handles.explode().implode()).fill_null(False)
        moving, echoes = remembered.filter(is_named), []
        for link, aliases in zip(links.iter_slices(1), handles, strict=True):
            seq, settled_at, name, home = link.select(
                "seq", "settled_at", "subscriber", "partition"
            ).row(0)
            is_past = pl.col("subscriber").is_in(aliases.implode()) & (pl.col("seq") < seq)
            past = moving.filter(is_past)
            away = past.filter(self._partition_of(past["subscriber"]) != home)
            echoes.append(
                away.with_columns(
                    seq=pl.lit(seq, pl.Int64),
                    settled_at=pl.lit(settled_at, links.schema["settled_at"]),
                    aliases=pl.lit(None, pl.String),
                    partition=pl.lit(home, pl.Int64),
                    is_echo=True,
                )
            )
            echoes += [
                link.with_columns(partition=pl.lit(other, pl.Int64), is_echo=True)
                for other in set(self._partition_of(aliases)) - {home}
            ]
            moving = moving.with_columns(
                subscriber=pl.when(is_past).then(pl.lit(name)).otherwise("subscriber")
            )
        return echoes, pl.concat([remembered.filter(~is_named), moving]).sort("seq")
