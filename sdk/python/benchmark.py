"""What the SDK adds to a write: its median against a raw HTTP request's, taken in turns.

Run it with `mwa up` running. It exits with 1 if the SDK adds a millisecond or more.
"""

import asyncio
import http.client
import json
import sys
import time
import uuid
from statistics import median
from urllib.parse import urlsplit

from mwa import WorldAgent
from mwa.discovery import find_server

ROUNDS, WARM_UP = 1000, 100
NODES = {name: {"impact": "low"} for name in ("raw", "awaited", "blocking")}

server = find_server(None, None, "connection.json")
agent = WorldAgent("bench", {"nodes": NODES}, world="sdk-benchmark")
raw = http.client.HTTPConnection(urlsplit(server.url).netloc)
headers = {"Authorization": f"Bearer {server.token}", "Content-Type": "application/json"}


async def write(way, value):
    if way == "awaited":
        return (await agent.world.write(way, value)).status
    if way == "blocking":
        return agent.blocking.write(way, value).status
    body = {"agent": "bench", "node": way, "value": value, "id": uuid.uuid4().hex}
    raw.request("POST", "/v1/worlds/sdk-benchmark/writes", json.dumps(body).encode(), headers)
    return json.load(raw.getresponse())["status"]


async def main():
    await agent.world.snapshot()
    times_ms = {way: [] for way in NODES}
    for number in range(WARM_UP + ROUNDS):
        for way, times in times_ms.items():
            began = time.perf_counter()
            status = await write(way, f"{number:0200}")
            times.append((time.perf_counter() - began) * 1000)
            assert status == "applied", status
    medians = {way: median(times[WARM_UP:]) for way, times in times_ms.items()}
    for way, median_ms in medians.items():
        print(f"{way:<9}{median_ms:.3f} ms  {median_ms - medians['raw']:+.3f} ms")
    return max(medians.values()) - medians["raw"] >= 1


sys.exit(asyncio.run(main()))
