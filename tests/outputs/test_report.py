import json
import re
from datetime import datetime
from html.parser import HTMLParser
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from cellsight.outputs import charts
from cellsight.outputs.report import Figures, Listing, Note, write_report

HOSTILE = """'"></script><img src=x onerror=alert(1)><a href="//a.example">b</a>"""


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.texts.append(data)


def test_text_stays_text_and_nothing_is_loaded(tmp_path):
    blocks = [
        HOSTILE,
        (Note(HOSTILE), Figures({HOSTILE: HOSTILE})),
        Listing(HOSTILE, pl.DataFrame({HOSTILE: [HOSTILE]})),
        charts.bars(HOSTILE, pl.Series([HOSTILE]), {HOSTILE: [1]}, HOSTILE),
    ]
    write_report(tmp_path / "r.html", HOSTILE, HOSTILE, {HOSTILE: blocks})
    page = Page(tmp_path / "r.html")
    assert page.texts.count(HOSTILE) == 12
    assert page.tags.count("script") == 2
    assert not {"img", "a", "link"} & set(page.tags)
    assert not {"src", "href", "onerror"} & set(dict(page.attributes))
    figure = json.loads(dict(page.attributes)["data-figure"])
    assert "&lt;img" in figure["data"][0]["y"][0]
    assert not re.search("[<>]", json.dumps(figure))


def test_a_long_table_says_what_it_left_out(tmp_path):
    rows = pl.DataFrame({"n": range(1500)})
    write_report(tmp_path / "r.html", "", "", {"": [Listing("", rows)]})
    page = Page(tmp_path / "r.html")
    assert page.tags.count("td") == 1000
    assert "The first 1,000 of 1,500 rows." in page.texts


def test_chart_values_become_plain_json_in_utc():
    noon = datetime(2021, 9, 3, 21, tzinfo=ZoneInfo("Asia/Seoul"))
    chart = charts.lines("", [noon, noon], {"a": np.array([1, np.nan], np.float32)}, "", "")
    (trace,) = json.loads(json.dumps(chart.figure(), allow_nan=False))["data"]
    assert (trace["x"][0], trace["y"]) == ("2021-09-03 12:00:00.000", [1, None])


def test_a_confusion_matrix_is_shaded_by_row():
    (trace,) = charts.confusion("", [[3000, 1000], [0, 0]], ["a", "b"]).figure()["data"]
    assert (trace["z"], trace["text"][0]) == ([[0.75, 0.25], [0, 0]], ["3,000", "1,000"])
