"""Finding the server, the token, the world and the map."""

import json
import socket
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from mwa import (
    Forbidden,
    InvalidMap,
    MapDiffers,
    SetupError,
    Unauthorized,
    Unavailable,
    WorldAgent,
)


@pytest.fixture
def harness_map(server, monkeypatch):
    monkeypatch.setenv("MWA_DATA", str(server.data))
    return {"domain": f"team-{uuid.uuid4().hex}", "nodes": {"note": {"impact": "low"}}}


def test_a_map_names_and_creates_its_world_and_another_is_refused(harness_map, tmp_path):
    (tmp_path / "team.json").write_text(
        json.dumps(harness_map, indent=1), "utf-8-sig", newline="\r\n"
    )
    first = WorldAgent(name="a", harness_map="./team.json")
    assert first.world.write("note", 1).ok
    assert first.world.name == harness_map["domain"]
    assert WorldAgent("b", harness_map).world.read("note") == 1
    harness_map["nodes"]["surplus"] = {"impact": "low"}
    with pytest.raises(MapDiffers, match="surplus"):
        WorldAgent("c", harness_map).connect()


def test_a_project_is_found_from_a_folder_below_it(harness_map, tmp_path, monkeypatch):
    name = f"project-{uuid.uuid4().hex}"
    (tmp_path / "harness.json").write_text(json.dumps(harness_map))
    (tmp_path / "mwa.toml").write_text(f'world = "{name}"\nmap = "harness.json"\n', "utf-8-sig")
    (tmp_path / "below").mkdir()
    monkeypatch.chdir("below")
    world = WorldAgent("a").world
    assert (world.write("note", 1).status, world.name) == ("applied", name)


def test_a_map_that_cannot_be_used_says_why(harness_map, tmp_path):
    with pytest.raises(SetupError, match="cannot read the map missing"):
        WorldAgent("a", "missing.json").connect()
    (tmp_path / "cut.json").write_text('{"nodes":\n')
    with pytest.raises(InvalidMap, match="line 2"):
        WorldAgent("a", "cut.json").connect()
    harness_map["nodes"]["note"]["affects"] = ["nobody"]
    with pytest.raises(InvalidMap, match="nobody"):
        WorldAgent("a", harness_map).connect()


def test_tokens_are_checked(agent):
    with pytest.raises(Forbidden):
        agent("user").world.write("note", 1)
    with pytest.raises(Unauthorized):
        agent("a", token="wrong").world.read("note")


def test_an_issued_token_is_enough_for_an_agent_with_a_map(harness_map, server):
    WorldAgent("first", harness_map).connect()
    issued = server.request("POST", "/v1/tokens", {"world": harness_map["domain"], "agent": "a"})
    assert WorldAgent("a", harness_map, token=issued["token"]).world.write("note", 1).ok


def test_without_a_server_the_error_says_what_to_start():
    with pytest.raises(SetupError, match="mwa up"):
        WorldAgent("a").connect()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(Unavailable, match="mwa up"):
            WorldAgent("a", mwa_url=url, token="any", timeout=3600).connect()


def test_the_local_token_goes_to_no_other_server_proxy_or_redirect(agent, monkeypatch):
    paths = []

    class Other(BaseHTTPRequestHandler):
        def do_POST(self):
            paths.append(self.path)
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(307)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Other) as other:
        threading.Thread(target=other.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{other.server_port}"
        with pytest.raises(SetupError, match="no token"):
            agent("a", mwa_url=url).world.read("note")
        monkeypatch.setenv("http_proxy", url)
        assert agent("a").world.read("note") is None
        assert paths == []
        with pytest.raises(SetupError, match="307"):
            agent("a", mwa_url=url, token="given").world.read("note")
        assert len(paths) == 1
        other.shutdown()
