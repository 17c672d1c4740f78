"""The console in Chromium, as an operator uses it."""

import polars as pl
import pytest
from playwright.sync_api import expect

from cellsight.demo import CAPTURE
from cellsight.live import watch
from tests.live.running import running, unpacked
from tests.server.conftest import TOKEN

HOSTILE = """"'></script><img src=x onerror=alert(1)><a href=/x id=made>{{7*7}}</a>"""

expect.set_options(timeout=30_000)


@pytest.fixture
def console(page, serve):
    def log_in(data, path="/"):
        client = serve(data)
        assert page.goto(str(client.base_url.join(path))).status == 401
        page.get_by_label("Token").fill(TOKEN)
        page.get_by_role("button", name="Log in").click()
        page.wait_for_load_state()
        return client

    return log_in


def card(page, caption):
    return page.locator("figure", has=page.locator("figcaption", has_text=caption))


def test_from_a_replayed_storm_to_its_incident_and_a_false_mark(page, console, tmp_path):
    client = console(tmp_path / "data")
    expect(page.get_by_text("No signalling is stored yet")).to_be_visible()
    (growing := tmp_path / "n2.pcap").write_bytes(unpacked(CAPTURE))
    with running(watch, growing, data=tmp_path / "data"):
        storm = card(page, "Open incidents").get_by_role("link", name="Coordinated storm")
        expect(storm).to_be_visible()
        expect(card(page, "Procedures a second").locator(".bars path").first).to_be_attached()
        storm.click()
        members = card(page, "Members").get_by_role("link", name="Session loop")
        expect(members).to_have_count(15)
        members.last.click()
        expect(page.locator("h1")).to_contain_text("Session loop by 001010000094743")
        expect(card(page, "Against a normal subscriber")).to_contain_text("Session set-up")
        expect(card(page, "What to check next")).to_contain_text("SMF 10.10.0.21")

        page.get_by_label("Note").fill("our own probe")
        page.get_by_role("button", name="Mark false").click()
        expect(card(page, "Marks")).to_contain_text("false alarm our own probe")
    (label,) = client.get("/api/labels").json()
    assert (label["subscriber"], label["label"]) == ("001010000094743", "normal")

    page.get_by_role("link", name="Incidents", exact=True).click()
    page.get_by_label("Mark").select_option(label="False alarm")
    expect(page.get_by_role("link", name="Session loop")).to_have_count(1)
    page.get_by_role("link", name="001010000094743").click()
    page.get_by_role("button", name="Allow-list").click()
    expect(page.get_by_text("on the allow-list")).to_be_visible()


def test_finds_the_urllc_ue_that_turns_to_embb(page, console, shared, tmp_path):
    # 0x4602 goes the other way, and keeps to what it is given at each time.
    (assigned := tmp_path / "assigned.csv").write_text(
        "ue,slice,start,end\n0x4601,URLLC,,\n"
        "0x4602,eMBB,,2027-01-02T17:07:23Z\n0x4602,URLLC,2027-01-02T17:07:23Z,\n"
    )
    log = shared / "ran-lab" / "x-role-swap" / "gnb.log.zst"
    watch(log, assigned=assigned, data=tmp_path / "data", exit_at_end=True)
    console(tmp_path / "data", "/slices")
    expect(card(page, "UEs").locator("tr", has_text="0x4601").locator(".pill")).to_have_text(
        ["eMBB", "URLLC"]
    )
    page.get_by_role("link", name="Slice misuse").click()
    expect(page.locator(".lead")).to_contain_text("0x4601 is assigned to URLLC but sent eMBB")
    expect(card(page, "Against a normal URLLC UE")).to_contain_text("PRBs a second")
    expect(card(page, "class over time").locator(".bars path")).to_have_count(4)


def test_text_from_packets_and_users_stays_text(page, console, tmp_path):
    times = [1_800_000_000 + 2 * turn for turn in range(40)]
    texts = dict.fromkeys(("dnn", "cause"), HOSTILE)
    rows = pl.DataFrame({"imsi": "001010000000001", "time": times, "pdu_session_id": 1, **texts})
    rows.write_csv(table := tmp_path / "<img src=x id=made>.csv")
    watch(table, data=tmp_path / "data", exit_at_end=True)
    client = console(tmp_path / "data")
    (incident,) = client.get("/api/incidents").json()["incidents"]
    client.put(f"/api/incidents/{incident['id']}/mark", json={"mark": "false", "reason": HOSTILE})

    def check():
        expect(page.locator("main")).to_contain_text(HOSTILE, ignore_case=True)
        assert page.locator("#made, img").count() == 0

    for path in "/", f"/incidents/{incident['id']}", "/subscribers/001010000000001", "/block-list":
        page.goto(str(client.base_url.join(path)))
        check()
    page.get_by_label("Find a subscriber").fill(HOSTILE)
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text(HOSTILE)
    check()
    page.get_by_role("link", name="Upload").click()
    page.locator("[type=file]").set_input_files(table)
    expect(page.locator("h1")).to_have_text(table.name)
    check()


def test_a_bad_upload_and_a_lost_server_are_told(page, console, tmp_path):
    console(tmp_path, "/upload")
    page.locator("[type=file]").set_input_files({"name": "a", "mimeType": "a/b", "buffer": b""})
    expect(page.get_by_role("alert")).to_have_text("a: is empty")
    page.clock.install()
    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_role("status")).to_have_text("Live")
    page.context.set_offline(True)
    page.clock.run_for(3000)
    expect(page.get_by_role("status")).to_have_text("Not updating")
