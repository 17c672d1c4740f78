import csv
import json
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellsight import InputError, slices
from cellsight.radio import amarisoft, log_get, logs, srsran
from cellsight.radio.merging import merge_by_time
from tests.radio.tabular.test_tabular import KPI, NR_SCOPE, PER_RECORD, ROMES
from tests.radio.test_amarisoft import ENTRIES, NATIVE, SCRIPTED, reply
from tests.radio.test_mac_pcap import DOWNLINK, UPLINK, capture, framed
from tests.radio.test_srsran import PUSCH, gnb

SRSRAN = 2 * (
    gnb("SCHED", "Slot decisions pci=1 (1 PUSCH): UL: rnti=0x4a0f h_id=3 newtx=false")
    + gnb("PHY", PUSCH.format("sinr"), level="D")
    + "  tcr=0.5\n"
    + gnb("MAC", "UL rnti=0x4a0f ue=0 subPDUs: [lcid=4: len=40, PAD: len=400]")
)
LOG_GET = json.dumps(reply(ENTRIES), indent=1) * 2
SAMPLES = {
    "srsran": SRSRAN.encode(),
    "amarisoft": (NATIVE + SCRIPTED).encode(),
    "log-get": LOG_GET.encode(),
    "mac-pcap": capture(149, [framed(1, DOWNLINK), framed(0, UPLINK)]),
    "records": PER_RECORD.encode(),
    "nr-scope": NR_SCOPE.encode(),
    "romes": ROMES.encode(),
    "kpi": KPI.encode(),
}


@pytest.mark.parametrize("format", ["srsran", "amarisoft", "log-get"])
@given(cuts=st.lists(st.integers(0, 1500), max_size=6))
def test_records_do_not_depend_on_where_bytes_are_cut(format, cuts):
    def read(blocks):
        losses = Counter()
        reader = logs.LogReader((srsran if format == "srsran" else amarisoft).scanner(), losses)
        blocks = log_get.as_log(blocks, losses) if format == "log-get" else blocks
        return pl.concat([*map(reader.feed, blocks), reader.finish()]), +losses

    content, edges = SAMPLES[format], [0, *sorted(cuts), None]
    records, losses = read(content[a:b] for a, b in pairwise(edges))
    assert records.equals(read([content])[0])
    assert len(records) >= 4
    assert not losses


@pytest.mark.parametrize("format", SAMPLES)
@given(data=st.data())
def test_no_mutation_crashes_a_reader_or_the_classifier(tmp_path, format, data):
    content = bytearray(SAMPLES[format])
    pieces = st.binary(max_size=3) | st.sampled_from([b"9" * 5, b"9" * 11, b"9" * 30, b"\n", b"-"])
    for at, size, piece in data.draw(
        st.lists(st.tuples(st.integers(0, len(content)), st.integers(0, 3), pieces), max_size=12)
    ):
        content[at : at + size] = piece
    (path := tmp_path / "mutated").write_bytes(content)
    with suppress(InputError):
        assert len(slices.classify(path, format=format)) == len(slices.records(path, format=format))


@pytest.mark.parametrize("log", [SRSRAN, NATIVE, LOG_GET], ids=["srsran", "amarisoft", "log-get"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r\n\r\n", "\r"])
def test_a_log_saved_elsewhere_reads_the_same(read_trace, caplog, log, line_end):
    saved = "\ufeff" + log.rstrip("\n").replace("\n", line_end)
    assert read_trace(saved).equals(read_trace(log))
    assert not caplog.messages


def test_a_log_pasted_from_a_web_page_reads_the_same(read_trace):
    pasted = SRSRAN.replace(": ", ":\u00a0").replace("  ", " \u00a0")
    assert read_trace(pasted).equals(read_trace(SRSRAN))


@pytest.mark.parametrize("number", [float, str])
def test_log_get_numbers_may_be_rewritten(read_trace, number):
    rewritten = json.loads(json.dumps(reply(ENTRIES)), parse_int=number)
    assert read_trace(json.dumps(rewritten) * 2).equals(read_trace(LOG_GET))


@given(st.integers(1, 900))
def test_a_capture_reads_the_same_in_blocks_of_any_size(read_trace, block_bytes):
    content = SAMPLES["mac-pcap"]
    assert read_trace(content, block_bytes=block_bytes).equals(read_trace(content))


def test_a_cut_line_is_counted_and_gives_no_wrong_size(read_trace, caplog):
    cut = SRSRAN + SRSRAN[: SRSRAN.index("tbs=301") + len("tbs=30")]
    assert read_trace(cut)["tb_len"].drop_nulls().to_list() == [301, 301]
    assert "cut short or damaged: 1" in caplog.text


def test_an_endless_line_is_dropped_and_reading_goes_on(read_trace, caplog):
    assert len(read_trace(SRSRAN + "x" * 2 * logs.MAX_ENTRY_BYTES + "\n" + SRSRAN)) == 8
    assert "without a timestamp" in caplog.text


def test_a_timezone_moves_the_logs_clock(read_trace):
    time = read_trace(SRSRAN, timezone="Europe/Paris")["time"][0]
    assert time == datetime(2026, 3, 1, 9, 0, 0, 250, UTC)


@pytest.mark.parametrize(
    ("content", "format", "cause"),
    [
        (gnb("GNB", "Built in Release mode"), None, "phy_level and mac_level at info"),
        ("just some words\n", None, "is not a radio log, capture or table"),
        (SRSRAN, "amarisoft", "holds no PDSCH"),
        (LOG_GET[:300], None, "only replies or entries that were cut or damaged"),
        (SRSRAN, "oai", "must be one of srsran"),
    ],
)
def test_a_file_without_records_names_the_cause(read_trace, content, format, cause):
    with pytest.raises(InputError, match=cause):
        read_trace(content, format=format)


@given(
    st.lists(st.lists(st.lists(st.integers(0, 9), min_size=1), min_size=1), min_size=2, max_size=4)
)
def test_merging_keeps_each_sources_order_whatever_its_batches(streams):
    frames = [
        [pl.DataFrame({"time": times, "source": index}) for times in batches]
        for index, batches in enumerate(streams)
    ]
    everything = pl.concat(frame for stream in frames for frame in stream)
    expected = everything.sort(pl.col("time").cum_max().over("source"), maintain_order=True)
    assert pl.concat(merge_by_time(frames)).equals(expected)


def test_public_logs_and_captures_give_every_expected_count(shared):
    expected = defaultdict(dict)
    with (shared / "ran-public/EXPECTED.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            # Random-access preambles belong to no UE yet, and are not records.
            if row["file"].startswith(("amarisoft", "srsran")) and row["quantity"] != "PHY PRACH":
                expected[row["file"]][row["quantity"]] = int(row["value"])
    assert len(expected) == 13
    for name, counts in expected.items():
        path, found = shared / "ran-public" / name, Counter()
        if not any(counts.values()):
            with pytest.raises(InputError, match="holds no PDSCH"):
                slices.records(path)
            continue
        for record in slices.records(path).iter_rows(named=True):
            channel, direction = record["channel"], record["direction"]
            found[f"PHY {channel}"] += 1
            found[f"{channel} crc=OK"] += record["crc_ok"] == 1
            for key in "tbs", "tb_len":
                found[f"{channel} {key} sum"] += record["tb_len"] or 0
            for kind in "lines", "PDU", "subPDUs":
                found[f"{channel} {direction} {kind}"] += 1
            found[f"{channel} PDUs {direction} rnti={record['ue']}"] += 1
        assert {quantity: found[quantity] for quantity in counts} == counts, name
