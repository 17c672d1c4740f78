"""Against a real Kafka and a real Redis."""

from contextlib import closing
from threading import Event

import redis
from confluent_kafka.admin import AdminClient, ConfigResource

from cellsight.demo import CAPTURE
from cellsight.live import collect, watch
from cellsight.live.cluster.decisions import DecisionExchange
from cellsight.live.cluster.kafka import Sender, Topics
from cellsight.settings import load_settings
from cellsight.store import Store
from cellsight.store.bans import Bans
from cellsight.store.decisions import Decision
from tests.live.running import lines_of, running
from tests.live.test_cluster import client_of, topic_of, workers
from tests.outputs.listening import configure, webhook


def test_three_workers_send_each_alert_once_and_run_the_hook_once(
    cluster, servers, storm, offenders, hook, tmp_path, caplog
):
    response = {"enabled": True, "command": hook.command}
    with webhook() as server:
        config = configure(tmp_path, server.url)
        with workers(3, cluster, tmp_path, caplog, config=config, response=response):
            collect(storm, to=cluster, exit_at_end=True)
    assert server.got == lines_of(tmp_path / "alerts0.jsonl")
    assert sorted(imsi for imsi, _ in hook.ran("ban")) == offenders
    keys = [f"cellsight.{topic_of(cluster)}:ban:{imsi}" for imsi in offenders]
    assert redis.Redis.from_url(servers.redis_url).exists(*keys) == len(offenders)


def test_a_worker_with_a_new_folder_goes_on_where_the_last_one_stopped(
    impatient, cluster, alerts, tmp_path
):
    collect(CAPTURE, to=cluster, exit_at_end=True)
    with webhook(lambda _: 503 if len(server.got) == 7 else 204) as server:
        config = configure(tmp_path, server.url)
        with running(watch, cluster, config=config, data=tmp_path / "first") as until:
            until(lambda: len(server.tries) > 7)
        server.answer = lambda _: 204
        watch(cluster, config=config, data=tmp_path / "second", alerts=alerts, exit_at_end=True)
    assert len(server.got) > 7
    assert server.got == lines_of(alerts)


def test_bans_and_marks_reach_every_folder_and_the_later_one_stands(cluster, offenders, tmp_path):
    settings = load_settings(response={"enabled": True})
    topics = Topics(cluster, settings, Event())
    east, west, late = (Store(tmp_path / name, create=True) for name in ("east", "west", "late"))

    def catch_up(*stores):
        for store in stores:
            with closing(DecisionExchange(topics, store)) as exchange:
                exchange.catch_up()

    for imsi in offenders[:2]:
        Bans(east, settings).ban(imsi, actor="east")
    Bans(west, settings).ban(offenders[0], actor="west")
    Bans(west, settings).lift(offenders[0], actor="west")
    west.decisions.make(Decision("mark", "0123456789abcdef", "false"))
    catch_up(west)
    sender = Sender(topics)
    sender.send(topics.decisions, b'["ban", "--all", "banned", null, "", "", 1, 2]', key="x")
    sender.confirm()
    catch_up(east, west, late)
    for store in east, west, late:
        assert [it.subject for it in Bans(store, settings).listed()] == [offenders[1]]
        assert store.decisions.get("mark", "0123456789abcdef").value == "false"
    assert late.database.query("SELECT reason FROM dead_letters")[0][0] == "is not a decision"
    admin = client_of(AdminClient, cluster)
    (described,) = admin.describe_configs([ConfigResource("topic", topics.decisions)]).values()
    assert described.result()["cleanup.policy"].value == "compact"
