"""`/metrics`, as Prometheus's own client library reads it."""

import urllib.error
import urllib.request

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from servers import ROOT, Server, until

METRICS_TOKEN = "token-of-a-scraper"


def get(server, path, token):
    request = urllib.request.Request(server.url + path, None, {"Authorization": f"Bearer {token}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return answer.read().decode()


def scrape(server, token):
    """Each sample's value, by its name and the values of its labels."""
    families = text_string_to_metric_families(get(server, "/metrics", token))
    samples = (sample for family in families for sample in family.samples)
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples}


def write(server, world, value, node="llm_provider"):
    body = {"agent": "a", "node": node, "value": value}
    return server.request("POST", f"/v1/worlds/{world}/writes", body)


def test_the_metrics_count_what_happened_and_only_two_tokens_read_them(tmp_path):
    with Server(tmp_path, settings={"MWA_METRICS_TOKEN": METRICS_TOKEN}) as server:
        world = server.create_world()
        server.request("PUT", f"/v1/worlds/{world}/agents/b", {"watches": ["llm_provider"]})
        for value in ("x", "y", "y"):
            write(server, world, value)
        with pytest.raises(urllib.error.HTTPError):
            write(server, world, 1, node="missing")

        expected = {
            ("mwa_ready",): 1,
            ("mwa_worlds",): 1,
            ("mwa_events_total",): 5,
            ("mwa_commit_seconds_count",): 5,
            ("mwa_notices_total",): 2,
            ("mwa_writes_total", "applied"): 2,
            ("mwa_writes_total", "agreed"): 1,
            ("mwa_writes_total", "rejected"): 0,
            ("mwa_refusals_total", "http", "unknown_node"): 1,
        }
        before = scrape(server, METRICS_TOKEN)
        assert {key: before[key] for key in expected} == expected
        write(server, server.create_world(), "x")
        assert scrape(server, server.token).keys() == before.keys()

        for path, token, status in [
            ("/metrics", "wrong", 401),
            ("/metrics", server.connection["token"], 403),
            ("/v1/worlds", METRICS_TOKEN, 403),
        ]:
            with pytest.raises(urllib.error.HTTPError) as refusal:
                get(server, path, token)
            assert refusal.value.code == status


def test_the_graph_has_metrics_and_the_manual_lists_them_all(graph_server):
    server = graph_server
    before = scrape(server, server.token)["mwa_projected_events_total",]
    write(server, server.create_world(), "x")
    until(lambda: scrape(server, server.token)["mwa_graph_lag_events",] == 0)
    assert scrape(server, server.token)["mwa_projected_events_total",] >= before + 2

    manual = (ROOT / "docs/operations.md").read_text()
    for family in text_string_to_metric_families(get(server, "/metrics", server.token)):
        assert f"`{family.name}" in manual
