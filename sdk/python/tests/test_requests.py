"""What requests carry and when they are repeated, seen by a relay in front of the real server."""

import asyncio
import time
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as LocalServer
from opentelemetry import propagate, trace

from mwa import Unavailable


@pytest.fixture
async def relay(server):
    """It answers `busy` once for each Retry-After in `refusals`, and notes all that it is sent."""
    script = SimpleNamespace(refusals=[], seen=[])

    async def handle(request):
        body, headers = await request.read(), request.headers
        script.seen.append(SimpleNamespace(time=time.monotonic(), body=body, headers=headers))
        if script.refusals:
            return web.json_response(
                {"code": "busy", "status": 429, "detail": "too much is waiting"},
                status=429,
                content_type="application/problem+json",
                headers={"Retry-After": script.refusals.pop(0)},
            )
        async with upstream.post(server.url + request.path, data=body, headers=headers) as answer:
            return web.Response(body=await answer.read(), status=answer.status)

    app = web.Application()
    app.router.add_post("/{path:.*}", handle)
    async with aiohttp.ClientSession() as upstream, LocalServer(app) as local:
        script.address = {"mwa_url": str(local.make_url("")), "token": server.token}
        yield script


async def test_a_busy_server_is_left_alone_for_as_long_as_it_asks(agent, relay):
    relay.refusals = ["1", "Fri, 31 Dec 1999 23:59:59 GMT"]
    assert (await agent("a", **relay.address).world.write("note", 1)).status == "applied"
    first, second, third = relay.seen
    assert second.time - first.time >= 1
    assert first.body == second.body == third.body


async def test_a_pause_that_outlasts_the_timeout_is_left_to_the_caller(agent, relay):
    relay.refusals = ["45"]
    with pytest.raises(Unavailable) as raised:
        await agent("a", **relay.address).world.write("note", 1)
    assert (raised.value.code, raised.value.retry_after, len(relay.seen)) == ("busy", 45, 1)


async def test_each_write_carries_the_trace_of_its_own_caller(agent, relay):
    def inject(carrier):
        propagate.inject(carrier)
        carrier["baggage"] = "customer=private"

    world = agent("a", **relay.address, inject_trace=inject).world

    def span(number):
        return trace.use_span(trace.NonRecordingSpan(trace.SpanContext(number, 7, False)))

    async def awaited():
        with span(1):
            await world.write("item[1]", 1)

    def blocking():
        with span(2):
            world.write("item[2]", 2)

    await asyncio.gather(awaited(), asyncio.to_thread(blocking), world.write("item[3]", 3))
    sent = {
        number: request.headers.get("traceparent")
        for number in (1, 2, 3)
        for request in relay.seen
        if f"item[{number}]".encode() in request.body
    }
    assert sent == {1: f"00-{1:032x}-{7:016x}-00", 2: f"00-{2:032x}-{7:016x}-00", 3: None}
    assert not any("baggage" in request.headers for request in relay.seen)
