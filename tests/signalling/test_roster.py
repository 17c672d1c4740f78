"""Subscribers that were packed away for want of room come back as they were."""

import pytest

from cellsight.signalling.correlation import archive, roster
from tests.core.flows import Core, Ue, read

STEPS = ("register", "establish", "go_idle", "wake", "release", "establish", "deregister")


@pytest.fixture
def unpacked(monkeypatch):
    """Makes room so scarce that a minute of silence is enough. Gives what was taken back."""
    taken, take = [], archive.Archive.take
    monkeypatch.setattr(archive.Archive, "take", lambda *key: taken.append(take(*key)) or taken[-1])

    def squeeze():
        monkeypatch.setattr(roster, "MAX_AWAKE", 1)
        return taken

    return squeeze


@pytest.fixture(scope="module", params=["clear", "ciphered"])
def capture(request, tmp_path_factory):
    core = Core()
    ues = [Ue(core, f"00101000000004{n}", is_ciphered=request.param != "clear") for n in range(4)]
    for step in STEPS:
        for ue in ues:
            getattr(ue, step)()
            core.wait(40)
    return core.save(tmp_path_factory.mktemp("roster") / "core.pcap")


@pytest.mark.parametrize("interfaces", [None, ["N2"], ["N4"], ["SBI"]])
def test_rows_do_not_depend_on_the_room(capture, interfaces, unpacked):
    expected, _ = read(capture, interfaces=interfaces)
    taken = unpacked()
    assert read(capture, interfaces=interfaces)[0].rows() == expected.rows()
    assert sum(map(bool, taken)) >= 12


def test_nor_do_a_real_core_s(shared, unpacked):
    capture = shared / "core-lab" / "quiet" / "capture.pcap.zst"
    expected, _ = read(capture)
    taken = unpacked()
    assert read(capture)[0].rows() == expected.rows()
    assert sum(map(bool, taken)) > 100


@pytest.mark.parametrize(("hours", "is_known"), [(3, True), (9, False)])
def test_what_is_packed_away_expires_too(hours, is_known, unpacked, tmp_path):
    core, _ = Core(), unpacked()
    ue, *others = (Ue(core, f"00101000000004{n}") for n in range(4))
    for it in ue, *others:
        it.register()
        it.go_idle()
        core.wait(40)
    core.wait(hours * 3600)
    ue.wake()
    assert core.rows(tmp_path, "imsi", interfaces=["N2"])[-1] == (ue.imsi if is_known else None,)
