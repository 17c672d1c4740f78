"""Collectors and workers, against a real Kafka and a real Redis."""

import json
import socket
import time
from contextlib import ExitStack, contextmanager, suppress

import polars as pl
import pytest
import redis
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

import services
from cellsight import InputError, slices, storms
from cellsight.demo import CAPTURE
from cellsight.live import collect, watch
from cellsight.live.cluster import kafka
from cellsight.store import Store
from tests.live.running import (
    assert_each_told_once,
    assert_same_verdicts,
    incidents_in,
    lines_of,
    loop,
    procedures_in,
    running,
    verdicts_in,
)

THEN = 1_630_685_516
IMSI, OTHER = "001010000000001", "001010000000002"


def client_of(kind, url, **options):
    return kind({"bootstrap.servers": url.split("/")[2], **options})


def topic_of(url):
    return url.rsplit("/", 1)[1]


def produce(url, *messages, **options):
    """As somebody else's collector would: one JSON record to a message, keyed by its IMSI."""
    admin = client_of(AdminClient, url)
    admin.create_topics([NewTopic(topic_of(url), 3)])[topic_of(url)].exception()
    producer = client_of(Producer, url)
    for message in messages:
        is_record = isinstance(message, dict)
        value, key = (
            (json.dumps(message, indent=1), message["imsi"]) if is_record else (message, "?")
        )
        producer.produce(topic_of(url), value, key, **options)
    assert producer.flush(60) == 0


@contextmanager
def workers(count, url, folder, caplog, **options):
    """Each has its own files, and each has been given partitions before the block runs."""
    caplog.set_level("INFO", "cellsight")
    caplog.clear()
    with ExitStack() as stack:
        waits = [
            stack.enter_context(
                running(
                    watch,
                    url,
                    data=folder / f"data{n}",
                    alerts=folder / f"alerts{n}.jsonl",
                    verdicts=folder / f"verdicts{n}.jsonl",
                    exit_at_end=True,
                    **options,
                )
            )
            for n in range(count)
        ]
        joined = lambda: {it.thread for it in caplog.records if hasattr(it, "facts")}  # noqa: E731
        waits[0](lambda: len(joined()) == count)
        yield
        for until in waits:
            until()


def check_storms(source, count, method, cluster, folder, caplog):
    with workers(count, cluster, folder, caplog, method=method):
        collect(source, to=cluster, exit_at_end=True)
    expected = storms.detect(source, method=method)
    for n in range(count):
        assert incidents_in(folder / f"data{n}").equals(expected)
        if len(expected):
            assert_each_told_once(folder / f"alerts{n}.jsonl", expected)
    shares = [procedures_in(folder / f"data{n}") for n in range(count)]
    assert all(map(len, shares))
    assert pl.concat(shares)["id"].sort().equals(storms.records(source)["id"].sort())


@pytest.mark.parametrize("method", ["default", "paper"])
@pytest.mark.parametrize("count", [1, 3])
def test_incidents_are_a_file_run_s(shared, core_run, count, method, cluster, tmp_path, caplog):
    capture = shared / "core-lab" / core_run / "capture.pcap.zst"
    check_storms(capture, count, method, cluster, tmp_path, caplog)


def test_a_subscriber_that_is_named_late_keeps_its_history(hour, cluster, tmp_path, caplog):
    assert storms.records(hour)["aliases"].count() == 30
    check_storms(hour, 3, "default", cluster, tmp_path, caplog)


@pytest.mark.parametrize("method", ["default", "paper"])
@pytest.mark.parametrize("count", [1, 3])
def test_verdicts_are_a_file_run_s(shared, radio_run, count, method, cluster, tmp_path, caplog):
    log = shared / "ran-lab" / radio_run / "gnb.log.zst"
    with workers(count, cluster, tmp_path, caplog, method=method):
        collect(log, to=cluster, exit_at_end=True)
    live = verdicts_in(*tmp_path.glob("verdicts*.jsonl"))
    assert_same_verdicts(live, slices.classify(log, method=method))


def test_two_collectors_are_merged_and_one_that_resends_adds_nothing(
    hour, cluster, data, alerts, tmp_path
):
    rows = storms.records(hour).drop_nulls("imsi").with_columns(aliases=pl.lit(None, pl.String))
    rows.write_parquet(whole := tmp_path / "whole.parquet")
    east, west = tmp_path / "east.parquet", tmp_path / "west.parquet"
    # West starts first, so it has the first row: a collector not yet heard holds nothing back.
    rows[::2].write_parquet(west)
    rows[1::2].write_parquet(east)
    observer = client_of(Consumer, cluster, **{"group.id": "observer"})

    def has_written():
        # For a moment, a new topic's partitions have no leader.
        with suppress(KafkaException):
            return observer.get_watermark_offsets(TopicPartition(topic_of(cluster), 2), 30)[1]

    produce(cluster)
    with running(collect, west, to=cluster, speed=0.001) as until:
        until(has_written)
        for source in east, east:
            collect(source, to=cluster, exit_at_end=True)
    collect(west, to=cluster, exit_at_end=True)
    watch(cluster, data=data, alerts=alerts, exit_at_end=True)
    assert procedures_in(data)["id"].equals(rows["id"])
    assert_each_told_once(alerts, storms.detect(whole))


@pytest.mark.parametrize("pseudonyms", [False, True])
def test_large_messages_are_stored_as_they_came(
    pseudonyms, cluster, data, alerts, tmp_path, monkeypatch
):
    monkeypatch.setattr("cellsight.live.cluster.storing._WHOLE_ROWS", 1)
    if pseudonyms:
        monkeypatch.setenv("CELLSIGHT_PSEUDONYM_KEY", "0123456789abcdef")
    storms.records(CAPTURE).drop("aliases").write_parquet(table := tmp_path / "xdr.parquet")
    produce(cluster)
    collect(table, to=cluster, exit_at_end=True)
    watch(cluster, data=data, alerts=alerts, exit_at_end=True)

    reader = client_of(Consumer, cluster, **{"group.id": "observer"})
    reader.assign([TopicPartition(topic_of(cluster), number, 0) for number in range(3)])
    count = sum(reader.get_watermark_offsets(it, 30)[1] for it in reader.assignment())
    sent = {message.value() for message in reader.consume(count, 30)} - {b""}
    assert {file.read_bytes() for file in data.rglob("*.parquet")} == sent
    assert procedures_in(data).drop("seq").equals(storms.records(table))
    assert_each_told_once(alerts, storms.detect(table))


def test_json_records_and_dead_letters(cluster, data, alerts, tmp_path):
    records = sorted(loop(IMSI, THEN, 40) + loop(OTHER, THEN, 2, 50), key=lambda it: it["time"])
    wild, spoiled = {"imsi": IMSI, "time": THEN + 10**8}, {"imsi": IMSI, "time": "soon"}
    produce(cluster, *records[:20], b"\xff\x00", b'{"imsi": "0010', b"{}", None, wild, spoiled)
    produce(cluster, b"?", headers={"cellsight": '{"version": 9, "holds": "radio", "sender": ""}'})
    produce(cluster, b"?", headers={"cellsight": '{"holds": "procedures", "sender": "x"}'})
    produce(cluster, *records[20:])
    watch(cluster, data=data, alerts=alerts, exit_at_end=True)
    (table := tmp_path / "xdr.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert_each_told_once(alerts, storms.detect(table))
    letters = dict(Store(data).database.query("SELECT content, reason FROM dead_letters"))
    assert "not a JSON object" in letters[b"\xff\x00"]
    assert "soon" in letters[json.dumps(spoiled, indent=1).encode()]
    assert len(Store(data).database.query("SELECT 1 FROM dead_letters")) == 8


def test_an_empty_partition_stalls_nothing_and_redis_shows_the_state(
    cluster, servers, data, alerts
):
    board = redis.Redis.from_url(servers.redis_url)

    def shown(name):
        keys = board.keys(f"cellsight.{topic_of(cluster)}:*:{name}")
        return board.hgetall(keys[0]) if keys else {}

    produce(cluster, *loop(IMSI, time.time() - 60, 30))
    with running(watch, cluster, data=data, alerts=alerts) as until:
        (opened,) = until(lambda: shown("open")).values()
        assert (json.loads(opened)["imsi"], len(shown("flags"))) == (IMSI, 3)
        board.delete(*board.keys(f"cellsight.{topic_of(cluster)}:*"))
        until(lambda: shown("open") and len(shown("flags")) == 3)
    assert [line["event"] for line in lines_of(alerts)].count("opened") == 1


def test_offsets_stay_behind_the_windows_and_an_expired_one_is_an_alert(
    hour, cluster, data, alerts
):
    topic = topic_of(cluster)
    with running(watch, cluster, data=data, checkpoint_s=0.2, exit_at_end=True) as until:
        collect(hour, to=cluster, speed=600, exit_at_end=True)
        until()
    observer = client_of(Consumer, cluster, **{"group.id": f"cellsight.{topic}"})
    (committed,) = observer.committed([TopicPartition(topic, 0)], 30)
    end = observer.get_watermark_offsets(committed, 30)[1]
    assert 0 < committed.offset < end - 3

    admin = client_of(AdminClient, cluster)
    for deletion in admin.delete_records([TopicPartition(topic, 0, committed.offset + 2)]).values():
        deletion.result()
    watch(cluster, data=data, alerts=alerts, exit_at_end=True)
    gaps = [line["summary"] for line in lines_of(alerts) if line["behaviour"] == "lost records"]
    assert gaps == [f"2 messages expired from {topic}[0] before they were dealt with"] * 2


def test_a_collector_s_silent_source_is_an_alert(cluster, data, alerts, tmp_path):
    (idle := tmp_path / "idle.pcap").touch()
    with (
        running(collect, idle, to=cluster),
        running(watch, cluster, data=data, alerts=alerts, silence_s=2) as until,
    ):
        until(lambda: any(f"{idle} has given nothing" in x["summary"] for x in lines_of(alerts)))


@pytest.mark.parametrize("password", [services.SASL_PASSWORD, "wrong-password"])
def test_sasl_settings_pass_through_and_stay_secret(
    cluster, servers, cellsight, monkeypatch, password, data
):
    url = f"{servers.sasl_url}/{topic_of(cluster)}"
    for name, value in {
        "SECURITY_PROTOCOL": "SASL_PLAINTEXT",
        "SASL_MECHANISM": "PLAIN",
        "SASL_USERNAME": services.SASL_USER,
        "SASL_PASSWORD": password,
    }.items():
        monkeypatch.setenv(f"CELLSIGHT_CLUSTER__KAFKA_OPTIONS__{name}", value)
    done = [cellsight("collect", CAPTURE, "--to", url, "--exit-at-end")]
    if password == services.SASL_PASSWORD:
        done.append(cellsight("watch", url, "--data", data, "--exit-at-end"))
        assert incidents_in(data).equals(storms.detect(CAPTURE))
    else:
        assert (done[0].returncode, "Invalid username or password" in done[0].stderr) == (1, True)
    assert not any(password in it.stderr for it in done)


def test_a_redis_password_stays_secret(cluster, servers, data, monkeypatch):
    url = servers.redis_url.replace("//", "//nobody:hunter2@")
    monkeypatch.setenv("CELLSIGHT_CLUSTER__REDIS", url)
    with pytest.raises(InputError, match="Redis: cannot be used: invalid username") as refusal:
        watch(cluster, data=data)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "url", ["kafka:///topic", "kafka://127.0.0.1/a b", "kafka://me:secret@127.0.0.1/t"]
)
def test_a_bad_address_is_refused(url, data):
    with pytest.raises(InputError, match="kafka://HOST:PORT/TOPIC") as refusal:
        watch(url, data=data)
    assert "secret" not in str(refusal.value)


def test_a_redis_that_evicts_is_refused(cluster, servers, data, monkeypatch):
    own = services.Services(servers.kafka.port + 90)
    own.redis.start()
    try:
        settings = "maxmemory", "100mb", "maxmemory-policy", "allkeys-lru"
        redis.Redis.from_url(own.redis_url).config_set(*settings)
        monkeypatch.setenv("CELLSIGHT_CLUSTER__REDIS", own.redis_url)
        with pytest.raises(InputError, match="Redis: may evict any key"):
            watch(cluster, data=data, exit_at_end=True)
    finally:
        own.redis.stop()


def test_a_broker_that_is_down_fills_no_log(data, caplog, monkeypatch):
    monkeypatch.setattr(kafka, "TIMEOUT_S", 2)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
    with pytest.raises(InputError, match="Connection refused"):
        watch(f"kafka://127.0.0.1:{port}/topic", data=data)
    assert sum("Connection refused" in it.getMessage() for it in caplog.records) == 1
