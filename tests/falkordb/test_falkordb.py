"""The whole server on a FalkorDB of its own. Run it under `scripts/with-falkordb`."""

import json
import os
import socket
import subprocess
from pathlib import Path
from urllib.error import HTTPError

import pytest
from servers import MWA, clean_environment, until

START = Path(os.environ["MWA_TEST_FALKORDB"])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Process:
    def __init__(self, command, environment=None):
        self.start = lambda: subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
        self.running = self.start()

    def kill(self):
        self.running.kill()
        self.running.wait()

    def restart(self):
        self.kill()
        self.running = self.start()


class Stack:
    """A second server beside that of `mwa up`, with the graph's roles. Requests go to it."""

    def __init__(self, server, folder):
        self.port, http_port = str(free_port()), str(free_port())
        self.falkordb = Process([START, self.port, "--dir", folder, "--appendonly", "yes"])
        environment = {
            **clean_environment(),
            "NATS_URL": server.admin["nats_url"],
            "MWA_TOKEN": server.token,
            "NEO4J_URI": f"falkor://127.0.0.1:{self.port}",
        }
        command = [MWA, "serve", "--port", http_port, "--roles", "projector,push"]
        self.projector = Process([*command, "--data", folder / "projector"], environment)
        self.server, server.url = server, f"http://127.0.0.1:{http_port}"

    def attempt(self, method, path, body=None):
        """None while a server is away or busy."""
        try:
            return self.server.request(method, path, body)
        except OSError as error:
            if getattr(error, "code", 503) != 503:
                raise
            return None

    def request(self, method, path, body=None):
        """Repeats it as a client would, so a write needs an `id`."""
        return until(lambda: self.attempt(method, path, body))

    def call(self, *words):
        """As an outside client."""
        command = [START.parent / "redis/bin/redis-cli", "-p", self.port, *words]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def catch_up(self, world):
        def is_level():
            graph = self.request("GET", f"{world}/status").get("graph") or {}
            return graph.get("lag") == 0 and graph["routes"] == "confirmed"

        until(is_level)


@pytest.fixture
def stack(private_server, tmp_path):
    running = Stack(private_server, tmp_path)
    try:
        running.request("GET", "/health")
        yield running
    finally:
        running.projector.kill()
        running.falkordb.kill()


def test_the_graph_and_its_notices_outlast_kills_of_falkordb_and_the_projector(stack):
    request, world = stack.request, "/v1/worlds/research"
    request("PUT", world, {})
    request("PUT", f"{world}/agents/analyst", {"watches": [{"entity": "acme"}]})
    for turn, victim in enumerate([stack.falkordb, stack.projector, stack.falkordb]):
        pairs = [
            *((f"p{number}", f"q{turn}") for number in range(300)),
            ("Acme", f"sk-{turn}-1234"),
        ]
        statements = [{"subject": a, "predicate": "works at", "object": b} for a, b in pairs]
        body = {"agent": "scout", "statements": statements, "id": f"turn-{turn}"}
        request("POST", f"{world}/statements", body)
        victim.restart()

    def heard():
        notices = request("GET", f"{world}/agents/analyst/notices")["notices"]
        return [notice["value"]["object"] for notice in notices]

    until(lambda: len(heard()) >= 3)
    stack.catch_up(world)
    assert heard() == ["sk-0-1234", "sk-1-1234", "sk-2-1234"]
    assert request("GET", f"{world}/audit")["findings"] == []
    objects = "MATCH (:Entity {name: 'Acme'})-[:WORKS_AT]->(o) RETURN o.name"
    assert "sk-1-1234" in stack.call("GRAPH.QUERY", "mwa", objects)


def test_an_audit_names_a_limit_on_results_that_was_set_meanwhile(stack):
    world = "/v1/worlds/research"
    stack.request("PUT", world, {})
    statements = [{"subject": f"p{n}", "predicate": "knows", "object": "Acme"} for n in range(30)]
    body = {"agent": "scout", "statements": statements, "id": "once"}
    stack.request("POST", f"{world}/statements", body)
    stack.catch_up(world)

    stack.call("GRAPH.CONFIG", "SET", "RESULTSET_SIZE", "20")
    with pytest.raises(HTTPError) as refused:
        stack.server.request("GET", f"{world}/audit")
    assert b"RESULTSET_SIZE -1" in refused.value.read()

    stack.call("GRAPH.CONFIG", "SET", "RESULTSET_SIZE", "-1")
    assert stack.request("GET", f"{world}/audit")["findings"] == []


def test_the_benchmark_of_the_graph_runs_at_a_tiny_size():
    bench = [Path(MWA).with_name("mwa-bench"), "--json", "projection", "--writes", "30"]
    command = [*bench, "--rounds", "1", "--databases", "falkordb", "falkordb"]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    *timed, _room = report["comparisons"]
    assert [row["ratio"] > 0 for row in timed] == [True] * 4
