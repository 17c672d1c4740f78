import polars as pl
import pytest

from cellsight.tables import kinds
from cellsight.tables.cells import BadCellError, Context

LABEL = kinds.one_of({"storm": "storm", "1": "storm", "normal": "normal", "0": "normal"})


@pytest.mark.parametrize(
    ("kind", "cells", "values"),
    [
        (kinds.text, [" a ", "", "'=1", None], ["a", None, "=1", None]),
        (kinds.number, ["1.5", "2e3", "NaN", "inf"], [1.5, 2000, None, None]),
        (kinds.number, [" 1.5", "n/a", "\u22122", "\uff11"], [1.5, None, -2, 1]),
        (kinds.number, ["12,5", "1,234", "1.234,5", "1\u00a0234,5"], [12.5, 1.234, 1234.5, 1234.5]),
        (kinds.number, ["1,234.5", "1,234", "1,234,567"], [1234.5, 1234, 1234567]),
        (kinds.integer, ["12", "12.0", "1.2e1", None], [12, 12, 12, None]),
        (kinds.integer, ["12,0", "0xC", "1,200", "1 200", "-"], [12, 12, 1200, 1200, None]),
        (kinds.integer, ["2.000", "1.200.000", "n/a"], [2, 1200000, None]),
        (kinds.number, ["1 234 567,5"], [1234567.5]),
        (kinds.imsi, ["450,051,001,000,000"], ["450051001000000"]),
        (kinds.address, ["1,677,853,029", "1.677.853.029"], ["100.2.1.101"] * 2),
        (kinds.address, ["1.100.200.100", None, "0"], ["1.100.200.100", None, "0.0.0.0"]),
        (kinds.integer, [12.0, float("nan")], [12, None]),
        (kinds.boolean, ["TRUE", "0.0", " Pass", "KO", ""], [True, False, True, False, None]),
        (kinds.boolean, [True, None], [True, None]),
        (LABEL, ["Storm.", "1", "NORMAL", None], ["storm", "storm", "normal", None]),
        (LABEL, [1.0, 0.0], ["storm", "normal"]),
        (kinds.imsi, ["imsi-001010000000729", '="001010000000729"'], ["001010000000729"] * 2),
        (kinds.imsi, ["'001010000000729", "1010000000729"], ["001010000000729"] * 2),
        (kinds.imsi, [1010000000729, 45005100100001], ["001010000000729", "45005100100001"]),
        (kinds.imsi, [450051001000010.0, None], ["450051001000010", None]),
        (kinds.imsi, ["4.50051001000010E+14"], ["450051001000010"]),
        (kinds.address, ["1677853029", "100.002.001.101", "0x64020165"], ["100.2.1.101"] * 3),
        (kinds.address, [1677853029, -1062731775, None], ["100.2.1.101", "192.168.0.1", None]),
        (kinds.address, [1677853029.0, float("nan")], ["100.2.1.101", None]),
        (kinds.address, ["1.677853029E+09", "1,677853029e9"], ["100.2.1.101"] * 2),
        (kinds.address, ["2001:DB8:0::01", "::ffff:10.0.0.1"], ["2001:db8::1", "10.0.0.1"]),
        (kinds.rnti, ["0X4601", "17921", "UE1", ""], ["0x4601", "0x4601", "ue1", None]),
    ],
)
def test_spellings(kind, cells, values):
    assert kind(pl.Series(cells), Context()).to_list() == values


@pytest.mark.parametrize(
    ("kind", "good", "bad", "cause"),
    [
        (kinds.number, "1", "about 2", "not a number"),
        (kinds.number, "1", "1,234", "decimal comma or a separator of thousands"),
        (kinds.rnti, "4601", "4e21", "hexadecimal"),
        (kinds.integer, "1", "1.5", "not a whole number"),
        (kinds.whole(0, 15), "1", "16", "not between 0 and 15"),
        (LABEL, "1", "-1", "none of normal, storm"),
        (kinds.imsi, "450051001000010", "4.5E+14", "a spreadsheet has rounded"),
        (kinds.imsi, "450051001000010", "4,50051E+14", "a spreadsheet has rounded"),
        (kinds.imsi, "450051001000010", "4500510010000101", "not an IMSI"),
        (kinds.address, "10.0.0.1", "10.0.0.256", "not an IP address"),
        (kinds.address, "10.0.0.1", "4294967296", "not an IP address"),
        (kinds.address, "10.0.0.1", "1.68E+09", "not an IP address"),
    ],
)
def test_a_bad_cell_is_found(kind, good, bad, cause):
    with pytest.raises(BadCellError, match=cause) as caught:
        kind(pl.Series([good, None, good, bad, bad]), Context())
    assert caught.value.index == 3
