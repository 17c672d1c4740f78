import json

import polars as pl
import pytest

from cellsight import InputError, report, storms
from cellsight.demo import CAPTURE
from cellsight.outputs import findings
from tests.live.running import unpacked
from tests.outputs.test_report import Page


def charts_of(page):
    return [json.loads(value) for name, value in page.attributes if name == "data-figure"]


def test_it_tells_of_the_storm_and_draws_each_offender_s_procedures(incidents, tmp_path):
    assert report(CAPTURE, out=tmp_path / "r.html").equals(incidents)
    page, offenders = Page(tmp_path / "r.html"), set(incidents["subscriber"].drop_nulls())
    storm = incidents.filter(kind="network")["summary"].item()
    assert any(text.startswith("Coordinated storm") and storm in text for text in page.texts)
    assert offenders <= set(page.texts)
    own = storms.records(CAPTURE).join(incidents, on="subscriber")
    is_within = own.select(pl.col("time").is_between("first_seen", "last_seen")).to_series()
    ordinary, offending, _ = charts_of(page)[1]["data"]
    assert (len(ordinary["x"]), len(offending["x"])) == ((~is_within).sum(), is_within.sum())


def test_many_procedures_are_thinned_and_the_chart_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(findings, "MAX_MARKS", 50)
    report(CAPTURE, out=tmp_path / "r.html")
    page = Page(tmp_path / "r.html")
    assert 25 <= sum(len(trace["x"]) for trace in charts_of(page)[1]["data"][:2]) <= 50
    assert any("one mark for every" in text for text in page.texts)


def test_what_could_not_be_read_is_in_the_page(tmp_path):
    (cut := tmp_path / "imsi-001010000000001.pcap").write_bytes(unpacked(CAPTURE)[:-9])
    (key := tmp_path / "key").write_text("k" * 32)
    report(cut, out=tmp_path / "r.html", pseudonyms=key)
    texts = Page(tmp_path / "r.html").texts
    assert any(text.startswith("Input 1: could not read") for text in texts)
    assert not any("001010000000001" in text for text in texts)


@pytest.mark.parametrize("rows", ["", "001010000000001,1630685516\n"])
def test_a_quiet_input_accuses_nobody(rows, tmp_path):
    (table := tmp_path / "xdr.csv").write_text(f"imsi,time\n{rows}")
    assert report(table, out=tmp_path / "r.html").is_empty()
    assert "No subscriber is accused." in Page(tmp_path / "r.html").texts


def test_it_does_not_write_over_a_capture(tmp_path):
    with pytest.raises(InputError, match=r"must end in \.html"):
        report(CAPTURE, out=tmp_path / "outage.pcap")
