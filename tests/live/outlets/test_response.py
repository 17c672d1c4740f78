import time
from math import inf

import polars as pl
import pytest
import redis

from cellsight import InputError
from cellsight.demo import CAPTURE
from cellsight.live import watch
from cellsight.settings import load_settings
from cellsight.store import Store
from cellsight.store.bans import Bans
from cellsight.store.decisions import Decision
from tests.live.running import append, as_csv, incidents_in, loop, running


def bans_in(data, **response):
    return Bans(Store(data, create=True), load_settings(response=response))


def actions(data, subscriber=None):
    return bans_in(data).audit(subscriber, 1000)["action"].to_list()


def test_it_is_a_dry_run_until_it_is_switched_on(storm, offenders, hook, data, tmp_path):
    response = {"command": hook.command, "file": tmp_path / "bans.csv"}
    watch(storm, data=data, response=response, exit_at_end=True)
    listed = [(it.subject, it.value) for it in bans_in(data).listed()]
    assert sorted(listed) == [(imsi, "would ban") for imsi in offenders]
    assert pl.read_csv(response["file"]).is_empty()
    assert not hook.calls.exists()


def test_a_ban_is_carried_out_and_ends_by_itself(storm, offenders, hook, data, tmp_path):
    file = tmp_path / "bans.jsonl"
    response = {"enabled": True, "command": hook.command, "file": file, "ban_s": 2}
    with running(watch, storm, data=data, response=response) as until:
        until(lambda: file.exists() and all(imsi in file.read_text() for imsi in offenders))
        assert file.stat().st_mode & 0o077 == 0
        until(lambda: len(hook.ran("unban")) == len(offenders) and not file.read_text())
    assert sorted(imsi for imsi, seconds in hook.ran("ban") if seconds in "12") == offenders
    assert sorted(hook.ran("unban")) == [[imsi] for imsi in offenders]
    assert hook.calls.read_text().startswith(f"{hook.command[1]}|ban|")
    assert actions(data, offenders[0]) == ["banned", "ban begun", "ban ran", "unban ran"]


def test_the_allow_list_and_the_cap_hold(storm, offenders, hook, data):
    response = {"enabled": True, "command": hook.command, "allow": offenders[:1], "max_bans": 2}
    watch(storm, data=data, response=response, exit_at_end=True)
    banned = {imsi for imsi, _ in hook.ran("ban")}
    assert len(banned) == 2
    assert banned < set(offenders[1:])
    refusals = bans_in(data).audit(None, 1000).filter(action="refused")["reason"]
    assert sorted(refusals) == ["it is on the allow-list", "the cap of 2 bans is reached"]


def test_a_false_mark_and_an_unban_are_not_overruled(storm, offenders, hook, data):
    response = {"enabled": True, "command": hook.command}
    with running(watch, storm, data=data, response=response) as until:
        until(lambda: len(hook.ran("ban")) == len(offenders))
        incident = incidents_in(data).filter(imsi=offenders[0])["id"].item()
        Store(data).decisions.make(Decision("mark", incident, "false", incident))
        bans_in(data).lift(offenders[1], actor="operator")
        before = len(Store(data).incidents.alerts_after(0))
        with storm.open("a") as file:
            file.writelines(f"{imsi},{time.time() + n}\n" for n in range(12) for imsi in offenders)
        until(lambda: len(Store(data).incidents.alerts_after(0)) >= before + len(offenders))
        until(lambda: len(hook.ran("unban")) == 2)
    assert sorted(it.subject for it in bans_in(data).listed()) == offenders[2:]
    assert len(hook.ran("ban")) == len(offenders)


def test_a_failed_command_is_run_again_and_switching_off_undoes_it(storm, hook, data):
    response = {"enabled": True, "command": hook.command, "max_bans": 1}
    hook.broken.touch()
    with running(watch, storm, data=data, response=response) as until:
        until(lambda: "ban failed" in actions(data))
        hook.broken.unlink()
    assert len(hook.ran("ban")) == 1
    watch(storm, data=data, response=response | {"enabled": False}, exit_at_end=True)
    assert hook.ran("unban") == [hook.ran("ban")[0][:1]]


def test_a_command_that_hangs_is_killed(impatient, storm, data):
    command = ["sh", "-c", "sleep 60"]
    response = {"enabled": True, "command": command, "timeout_s": 0.1, "max_bans": 1}
    with running(watch, storm, data=data, response=response) as until:
        until(lambda: "it was killed after 0.1 s" in bans_in(data).audit(None, 100)["reason"])
    assert "ban ran" not in actions(data)


def test_an_offender_that_goes_on_after_its_ban_is_banned_again(storm, offenders, data):
    with running(watch, storm, data=data, response={"enabled": True, "ban_s": 0.2}) as until:
        until(lambda: actions(data, offenders[0]) and not bans_in(data).listed())
        before = actions(data, offenders[0])
        append(storm, as_csv(loop(offenders[0], time.time(), 12, period_s=1)))
        until(lambda: actions(data, offenders[0]) != before)
    assert set(actions(data, offenders[0])) == {"banned"}


@pytest.mark.parametrize(
    ("columns", "behaviour"),
    [
        ("subscriber,time\ntmsi-0040c0000210,{}", "session loop"),
        ("imsi,time,procedure,outcome\n001010000000001,{},registration,reject", "rejected retries"),
    ],
)
def test_a_handle_and_a_possible_victim_are_reported_and_not_banned(
    columns, behaviour, data, tmp_path
):
    header, row = columns.split("\n")
    rows = [row.format(time.time() - 60 + 2 * n) for n in range(30)]
    (table := tmp_path / "xdr.csv").write_text("\n".join([header, *rows, ""]))
    watch(table, data=data, response={"enabled": True}, exit_at_end=True)
    assert (incidents_in(data)["behaviour"].to_list(), actions(data)) == ([behaviour], [])


def test_an_old_recording_bans_nobody(data):
    watch(CAPTURE, data=data, response={"enabled": True}, exit_at_end=True)
    assert (actions(data), bans_in(data).listed()) == (["refused"], [])


def test_only_labelled_offenders_are_banned(shared, core_run, data):
    folder, response = shared / "core-lab" / core_run, {"enabled": True, "max_age_s": inf}
    watch(folder / "capture.pcap.zst", data=data, response=response, exit_at_end=True)
    labels = pl.read_csv(folder / "labels.csv", infer_schema=False)
    assert {it.subject for it in bans_in(data).listed()} == set(
        labels.filter(label="storm")["imsi"]
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"response": {"enabled": True}, "method": "paper"}, "accuses innocent crowds"),
        ({"response": {"command": ["echo banned"]}}, "no shell reads it"),
        ({"response": {"allow": ["everyone"]}}, "must be an IMSI"),
    ],
)
def test_a_wrong_setting_is_named(options, cause, storm, data):
    with pytest.raises(InputError, match=cause):
        watch(storm, data=data, exit_at_end=True, **options)


def test_redis_has_a_key_for_each_ban_that_ends_by_itself(servers, storm, offenders, data):
    client, key = redis.Redis.from_url(servers.redis_url), "cellsight:ban:{}".format
    response = {"enabled": True, "redis": servers.redis_url, "ban_s": 60}
    with running(watch, storm, data=data, response=response) as until:
        until(lambda: client.exists(*map(key, offenders)) == len(offenders))
        bans_in(data).lift(offenders[0], actor="operator")
        until(lambda: not client.exists(key(offenders[0])))
    assert 0 < client.ttl(key(offenders[1])) <= 60
    assert client.smembers("cellsight:bans") == {imsi.encode() for imsi in offenders[1:]}
