import re
from functools import cache

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xopen import xopen

from cellsight import InputError, demo, slices
from cellsight.slices import windows
from tests.slices.builders import cut, judge, table

BASES = [None, "blocks", "paper"]


@pytest.fixture(scope="module")
def whole(lab_records):
    return cache(lambda basis: judge(lab_records, basis=basis))


@pytest.mark.parametrize("basis", BASES)
@settings(max_examples=6)
@given(data=st.data())
def test_verdicts_do_not_depend_on_batches(lab_records, whole, basis, data):
    places = data.draw(st.lists(st.integers(0, len(lab_records)), min_size=1, max_size=9))
    assert judge(*cut(lab_records, places), basis=basis).equals(whole(basis))


@pytest.mark.parametrize("basis", [None, "blocks"])
@settings(max_examples=10)
@given(data=st.data())
def test_a_verdict_uses_no_later_record(lab_records, whole, basis, data):
    end = data.draw(st.integers(1, len(lab_records)))
    assert judge(lab_records[:end], basis=basis).equals(whole(basis)[:end])


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (r"rnti=0x46", "rnti=0x9a"),
        (r"lcid=4", "lcid=17"),
        (r"sinr=[-\d.]+", "sinr=3.0"),
        (r"\bt=[\d.]+us", "t=999us"),
        (r"(?m)^\d{4}-\d\d-\d\dT\d\d", "2031-07-09T03"),
    ],
)
def test_identity_radio_conditions_and_the_clock_do_not_count(
    tmp_path, whole, pattern, replacement
):
    with xopen(demo.LOG) as log:
        text, changes = re.subn(pattern, replacement, log.read())
    assert changes > 1000
    (tmp_path / "gnb.log").write_text(text)
    answers = "slice", "confidence"
    assert slices.classify(tmp_path / "gnb.log")[answers].equals(whole(None)[answers])


def test_the_demo_log_shows_each_class(whole):
    summary = slices.summarise(whole(None))
    assert summary["ue", "slice"].rows() == [
        ("0x4601", "mMTC"),
        ("0x4602", "eMBB"),
        ("0x4603", "URLLC"),
    ]


def test_classes_limit_the_answers(lab_records):
    verdicts = judge(lab_records, classes=["urllc", " eMBB"])
    assert set(verdicts["slice"]) == {"URLLC", "eMBB", "idle"}
    assert verdicts["confidence"].min() >= 0.5
    with pytest.raises(InputError, match="two or more of"):
        judge(lab_records, classes=["eMBB", "voice"])


def test_reasons_name_three_features(lab_records):
    verdicts = judge(lab_records[:5000], explain=True).filter(pl.col("slice") != "idle")
    terms = verdicts["reasons"].str.extract_all(r"\w+=")
    assert set(terms.list.len()) == {3}
    assert {term[:-1] for term in terms.explode()} <= set(windows.FEATURES)


def test_traffic_unlike_any_in_training_is_flagged(whole):
    flood = table(range(200), channel="MAC", direction="UL", payload_len=5_000_000)
    assert judge(flood)["unfamiliar"].all()
    assert whole(None)["unfamiliar"].mean() < 0.01


def test_the_bundled_model_on_another_vendors_cell(shared):
    path = shared / "ran-public/slice-records/romes_80MHz.csv.zst"
    judged = slices.classify(path).with_columns(slices.records(path)["label"])
    blocks = judged.filter(pl.col("channel").is_in(["PDSCH", "PUSCH"]))
    recalls = blocks.group_by("label").agg(recall=(pl.col("slice") == pl.col("label")).mean())
    assert recalls["recall"].mean() >= 0.92
    scores = slices.evaluate(path, bundled=True)
    assert scores["balanced_accuracy"] == pytest.approx(recalls["recall"].mean())


@pytest.mark.parametrize("rows", [3_000, 25_000])
def test_a_summary_counts_each_ues_records_whatever_the_batches(whole, rows):
    verdicts, summary = whole(None), slices.Summary()
    for batch in verdicts.iter_slices(rows):
        summary.add(batch)
    assert len(summary.table()) == 3
    for ue in summary.table().iter_rows(named=True):
        own = verdicts.filter(ue=ue["ue"])
        active = own.filter(pl.col("slice") != "idle")
        assert ue["records"] == len(own)
        assert ue["eMBB"] == pytest.approx((active["slice"] == "eMBB").mean())
        assert ue["confidence"] == pytest.approx(active["confidence"].mean())
