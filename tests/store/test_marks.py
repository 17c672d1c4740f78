import polars as pl
import pytest

from cellsight import storms
from cellsight.demo import CAPTURE
from cellsight.errors import InputError
from cellsight.learning import Model
from cellsight.live import watch
from cellsight.store import Store
from cellsight.store.marks import marked_recordings, set_mark
from cellsight.store.search import find_incidents


@pytest.fixture
def store(tmp_path):
    watch(CAPTURE, data=tmp_path / "data", exit_at_end=True)
    return Store(tmp_path / "data")


def test_marks_label_an_episode_and_an_unmarked_one_teaches_nothing(store):
    real, false, *unmarked = find_incidents(store.database, 99, kind="subscriber")
    set_mark(store, real, "acknowledged", "test", "")
    set_mark(store, false, "false", "test", "")
    (recording,) = marked_recordings(store)
    rows = pl.concat(recording.read())

    def labels_during(incident):
        is_then = (
            pl.col("time").to_physical().is_between(incident["first_seen"], incident["last_seen"])
        )
        return rows.filter(is_then, subscriber=incident["subscriber"])["label"].to_list()

    assert set(labels_during(real)) == {"storm"}
    assert set(labels_during(false)) == {"normal"}
    assert list(map(labels_during, unmarked)) == [[]] * 13
    assert rows.filter(label="storm")["subscriber"].unique().to_list() == [real["subscriber"]]
    assert "normal" in rows.filter(subscriber=real["subscriber"])["label"]


def test_train_learns_from_a_data_folder(store, cellsight, tmp_path):
    (storm,) = find_incidents(store.database, 9, kind="network")
    set_mark(store, storm, "acknowledged", "test", "")
    folder, out = store.database.folder, tmp_path / "own.model"
    done = cellsight("storms", "train", "--data", folder, "--method", "paper", "-o", out)
    assert done.returncode == 0, done.stderr
    assert Model.load(out).training_data["recordings"] == [f"{folder}, run 1"]
    accused = set(storms.detect(CAPTURE, model=out)["subscriber"].drop_nulls())
    members = {it["subscriber"] for it in find_incidents(store.database, 99, storm=storm["id"])}
    assert len(accused & members) > 10


def test_an_empty_folder_cannot_be_trained_on(tmp_path):
    with pytest.raises(InputError, match="holds no procedures"):
        marked_recordings(Store(tmp_path, create=True))
