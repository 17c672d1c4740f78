from cellsight.demo import CAPTURE
from cellsight.live import collect, watch
from cellsight.pseudonyms import Pseudonyms
from tests.live.running import incidents_in, wait_for


def test_servers_get_a_clusters_alerts_and_each_others_marks(cluster, serve, tmp_path):
    (key := tmp_path / "key").write_text("a key that is long enough")
    plain = serve(tmp_path / "plain", server={"topic": cluster})
    collect(CAPTURE, to=cluster, exit_at_end=True)
    watch(cluster, data=tmp_path / "worker", exit_at_end=True)
    keyed = serve(tmp_path / "keyed", server={"topic": cluster}, pseudonym_key_file=key)

    def closed(client, **query):
        listed = client.get("/api/incidents", params={"state": "closed", **query}).json()
        return {it["id"]: it["imsi"] for it in listed["incidents"]}

    expected = dict(incidents_in(tmp_path / "worker")["id", "imsi"].rows())
    assert len(expected) == 16
    wait_for(lambda: closed(plain) == expected)
    name = Pseudonyms.find(key).name
    wait_for(lambda: closed(keyed) == {id: imsi and name(imsi) for id, imsi in expected.items()})

    id, imsi = next(pair for pair in expected.items() if pair[1])
    assert "There is no timeline" in plain.get(f"/incidents/{id}").text
    plain.put(f"/api/incidents/{id}/mark", json={"mark": "allowed"}).raise_for_status()
    assert list(wait_for(lambda: closed(keyed, mark="allowed"))) == [id]
    for path in "/api/allowed", "/api/audit", "/block-list":
        text = keyed.get(path).text
        assert name(imsi) in text
        assert imsi not in text
