"""Gives each test a world with the scenarios' map, and agents that find it by themselves."""

import json
import os

import pytest
from servers import ROOT

from mwa import WorldAgent

MAP = json.loads((ROOT / "sdk/scenarios.json").read_text())["map"]


@pytest.fixture(autouse=True)
def nothing_inherited(monkeypatch, tmp_path):
    for name in ("MWA_URL", "MWA_TOKEN", "MWA_WORLD"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MWA_DATA", str(tmp_path / "no-server"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def join(monkeypatch):
    """`join(server)` makes a world there, and gives a function that makes agents in it."""
    agents = []

    def make(name, **options):
        agents.append(WorldAgent(name, **options))
        return agents[-1]

    def join(server):
        monkeypatch.setenv("MWA_DATA", str(server.data))
        monkeypatch.setenv("MWA_WORLD", server.create_world(MAP))
        return make

    yield join
    for agent in agents:
        agent.stop(grace=0)


@pytest.fixture
def agent(server, join):
    return join(server)


@pytest.fixture
def world(agent):
    return os.environ["MWA_WORLD"]
