"""The kinds of column, each read in the ways that people and spreadsheets write it."""

import ipaddress
import re
from collections.abc import Mapping
from contextlib import suppress

import polars as pl

from cellsight.pseudonyms import PSEUDONYM
from cellsight.tables import formulas
from cellsight.tables.cells import (
    Context,
    Kind,
    by_distinct,
    categorical,
    refuse,
    refuse_unread,
    tidy,
    trim,
    with_decimal_point,
    without_grouping,
)
from cellsight.tables.times import Times

_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_DOTTED = rf"^({_OCTET}\.){{3}}{_OCTET}$"
_FOUR_OCTETS = r"^(([01]?\d?\d|2[0-4]\d|25[0-5])(\.|$)){4}$"
"""Also with leading zeros."""
_IMSI_DIGITS = 15

time = Times()
rough_time = Times(needs_seconds=False)
"""For a time that a person may have typed, such as the start of a label."""
clock = Times(needs_date=False)
"""For rows in the order of their making, which may show the time of day alone."""


def text(cells: pl.Series, _: Context) -> pl.Series:
    if cells.dtype.is_float():
        cells = cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    words = formulas.restore(trim(cells))
    return words.set(words == "", None)


def number(cells: pl.Series, context: Context) -> pl.Series:
    """A finite Float64."""
    if not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
        cells = cells.cast(pl.String)
    values = cells.cast(pl.Float64, strict=False)
    if values.null_count() > cells.null_count():
        cells = with_decimal_point(tidy(cells), context)
        values = refuse_unread(cells, cells.cast(pl.Float64, strict=False), "is not a number")
    is_finite = values.is_finite()
    return values if is_finite.all() else values.set(~is_finite, None)


def whole(low: int, high: int) -> Kind:
    """An Int64 from `low` to `high`. 12.0 and 0xC will do for 12."""

    def kind(cells: pl.Series, context: Context) -> pl.Series:
        if cells.dtype == pl.String or cells.dtype.is_integer():
            values = cells.cast(pl.Int64, strict=False)
            if values.null_count() > cells.null_count():
                values = _spelled_whole(cells, context)
        else:
            values = _exactly_whole(number(cells, context))
        refuse((values < low) | (values > high), f"is not between {low:,} and {high:,}")
        return values

    return kind


integer = whole(-(2**63) + 1, 2**63 - 1)


def _spelled_whole(cells: pl.Series, context: Context) -> pl.Series:
    values = cells.cast(pl.Float64, strict=False)
    if values.null_count() > cells.null_count():
        cells = tidy(cells)
        digits = cells.str.extract("^0[xX]([0-9a-fA-F]+)$").str.to_integer(base=16, strict=False)
        if not context.decimal_comma:
            cells = cells.str.replace(r"^([+-]?[1-9]\d{0,2}),(\d{3})$", "${1}${2}")
        values = number(digits.cast(pl.String).fill_null(cells), context)
    return _exactly_whole(values.fill_nan(None))


def _exactly_whole(values: pl.Series) -> pl.Series:
    refuse((values != values.floor()) | (values.abs() > 2.0**53), "is not a whole number")
    return values.cast(pl.Int64)


def one_of(
    spellings: Mapping[str, object], dtype: pl.DataType | None = None, *, strict: bool = True
) -> Kind:
    """A keyword in any letter case and punctuation. `spellings` gives each one's value.

    Unless `strict`, another word is null, with a warning: for a column that a run may not need.
    """
    values = {re.sub(r"[\W_]", "", word.lower()): value for word, value in spellings.items()}
    first_spellings = {value: word for word, value in [*spellings.items()][::-1]}
    cause = f"is none of {', '.join(sorted(first_spellings.values()))}"
    dtype = dtype or pl.Series(list(values.values())).dtype

    @by_distinct
    def kind(cells: pl.Series, context: Context) -> pl.Series:
        # A minus sign is kept: -1 is not 1.
        words = tidy(cells).str.to_lowercase().str.replace(r"^(\d+)[.,]0+$", "${1}")
        words = words.str.replace("^-", "minus").str.replace_all(r"[\W_]", "")
        is_other = ~words.is_in(list(values))
        if strict:
            refuse(is_other, cause)
        elif is_other.any() and not context.passed_over:
            context.passed_over = f'"{cells.filter(is_other)[0]!s:.60}" {cause}'
        return pl.Series([values.get(word) for word in words], dtype=dtype)

    return kind


boolean = one_of(
    dict.fromkeys(["true", "1", "yes", "y", "t", "ok", "pass"], True)
    | dict.fromkeys(["false", "0", "no", "n", "f", "ko", "fail"], False)
)


def imsi(cells: pl.Series, _: Context) -> pl.Series:
    """Digits as text, from 001010000000001, imsi-001010000000001 or the number 1010000000001."""
    digits = cells.cast(pl.String)
    is_number = digits.cast(pl.UInt64, strict=False).is_not_null() & (digits >= "0")
    if not (is_number & (digits.str.len_bytes() == _IMSI_DIGITS) | digits.is_null()).all():
        digits = without_grouping(tidy(digits)).str.replace_all(r'(?i)^(imsi-|=")|[.,]0+$', "")
        # In exponent form, only a number that still has every digit is of any use.
        digits = digits.str.replace(r"^(\d)[.,](\d{14})0*[eE]\+?14$", "${1}${2}")
        refuse(
            digits.str.contains(r"^\d([.,]\d+)?[eE]\+?\d+$"),
            "is an IMSI that a spreadsheet has rounded: export the column again as text",
        )
        is_name = digits.str.contains(f"^([0-9]{{1,{_IMSI_DIGITS}}}|{PSEUDONYM})$")
        refuse(~is_name, "is not an IMSI's digits")
        # No country code starts with 1 (ITU-T E.212), so this is test network 001 as a number.
        digits = digits.str.replace(r"^(1\d{12})$", "00${1}")
    return digits


def address(cells: pl.Series, _: Context) -> pl.Series:
    """An IP address in its usual text, from that or from 32 bits, signed or not."""
    if cells.dtype == pl.String and cells.str.contains(_DOTTED).all():
        return cells
    cells = tidy(cells)
    numbers = without_grouping(cells.set(cells.str.contains(_FOUR_OCTETS), None))
    bits = numbers.str.replace(r"^(-?\d+)[.,]0+$", "${1}").cast(pl.Int64, strict=False)
    bits = bits.set((bits < -(2**31)) | (bits >= 2**32), None)
    octets = [bits // 2**shift % 256 for shift in (24, 16, 8, 0)]
    cells = pl.select(pl.concat_str(octets, separator=".")).to_series().fill_null(cells)
    others = cells.filter(~cells.str.contains(_DOTTED)).unique()
    spelled = pl.Series(map(_spell_address, others), dtype=pl.String)
    return refuse_unread(cells, cells.replace(others, spelled), "is not an IP address")


word = categorical(text)
"""Text of which a table holds few values, such as a DNN."""
node_address = categorical(address)
"""The address of a gNB or a network function, of which a table holds few."""


def _spell_address(cell: str) -> str | None:
    with suppress(ValueError):
        if re.fullmatch(r"0[xX][0-9a-fA-F]{8}", cell):
            return str(ipaddress.IPv4Address(int(cell, 16)))
        # In exponent form, only a number that still has every digit.
        spelled = re.fullmatch(r"(\d)[.,](\d+)[eE]\+?0?(\d)", cell)
        if spelled and len(spelled[2]) >= int(spelled[3]):
            return str(ipaddress.IPv4Address(int(spelled[1] + spelled[2][: int(spelled[3])])))
        found = ipaddress.ip_address(re.sub(r"\b0+(?=\d)", "", cell))
        return str(getattr(found, "ipv4_mapped", None) or found)
    return None


@by_distinct
def rnti(cells: pl.Series, context: Context) -> pl.Series:
    """An RNTI as 0x4601, from that or from a decimal number. A name such as ue1 is kept."""
    cells = tidy(cells).str.to_lowercase()
    is_bare_hex = cells.str.contains("^[0-9a-f]{4}$") & cells.str.contains("[a-f]")
    refuse(is_bare_hex, "looks hexadecimal: write each RNTI with 0x, or in decimal")
    numbers = whole(0, 0xFFFF)(cells.set(cells.str.contains("^[a-z]"), None), context)
    named = pl.Series([None if n is None else f"0x{n:04x}" for n in numbers], dtype=pl.String)
    return named.fill_null(cells)
