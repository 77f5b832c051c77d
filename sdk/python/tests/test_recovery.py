"""Lost replies, a server that is killed, and agents that are."""

import asyncio
import signal
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import pytest
from servers import DEADLINE_S, eventually, until


async def test_a_write_whose_reply_is_lost_happens_once(agent, server):
    dropped = []

    async def relay(reader, writer):
        upstream, forward = await asyncio.open_connection("127.0.0.1", urlsplit(server.url).port)

        async def requests():
            while chunk := await reader.read(65536):
                forward.write(chunk)

        sending = asyncio.create_task(requests())
        while chunk := await upstream.read(65536):
            if len(dropped) < 2 and b'"applied"' in chunk:
                dropped.append(chunk)
                break
            writer.write(chunk)
        sending.cancel()
        writer.close()
        forward.close()

    proxy = await asyncio.start_server(relay, "127.0.0.1", 0)
    url = f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
    receipt = await agent("a", mwa_url=url, token=server.token).world.write("note", 1)
    proxy.close()
    assert (len(dropped), receipt.status) == (2, "applied")
    assert all(b'"ref":' in chunk for chunk in dropped)  # They came over a WebSocket.
    assert len(await agent("b").world.history("note")) == 1


async def test_a_crash_in_mid_stream_leaves_no_gap_and_no_repeat(private_server, join):
    agent = join(private_server)
    world, listener, heard = agent("writer", timeout=DEADLINE_S).world, agent("listener"), []
    listener.on_world_update("source")(heard.append)
    listener.produces("left")(lambda inputs: inputs["source"] * 2)
    await listener.connect()

    async def crash():
        await eventually(lambda: len(heard) >= 20)
        private_server.crash()
        return len(heard)

    crashing, sent = asyncio.create_task(crash()), []
    while not crashing.done() or len(sent) < crashing.result() + 40:
        sent.append(len(sent))
        assert (await world.write("source", sent[-1])).status == "applied"
    assert (await world.settled()).values["left"] == sent[-1] * 2
    await eventually(lambda: len(heard) >= len(sent))
    assert heard == sent == [episode.value for episode in await world.history("source")]


STUCK = """
import asyncio, signal, time, mwa
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without.
agent = mwa.WorldAgent("worker")

@agent.produces("left", ttl=600)
def never():
    print("working", flush=True)
    time.sleep(600)

async def main():
    await agent.start()
"""


@pytest.mark.parametrize("start", ["agent.start()", "asyncio.run(main())"])
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_hands_work_back(agent, start, ending):
    world = agent("writer").world
    world.write("source", 1)
    with subprocess.Popen([sys.executable, "-c", STUCK + start], stdout=subprocess.PIPE) as worker:
        assert worker.stdout.readline() == b"working\n"
        worker.send_signal(ending)
    # The process waits only a moment for the answer to its release.
    until(lambda: [entry.cause for entry in world.snapshot().waiting] == ["redo"])


SLOW_REPLY = """
    import asyncio, mwa
    from mwa.connection import Connection

    agent, call = mwa.WorldAgent("worker"), Connection.call
    agent.produces("left", ttl=600)(lambda: 1)

    async def delayed(connection, op, **fields):
        answer = await call(connection, op, **fields)
        if op == "next_work":
            print("granted")
            while not agent._session.is_stopping:
                await asyncio.sleep(0.01)
        return answer

    async def main():
        await agent.start()

    Connection.call = delayed
    asyncio.run(main())
"""


def test_sigterm_hands_back_work_that_is_on_its_way(agent, script):
    world = agent("writer").world
    world.write("source", 1)
    worker = script(SLOW_REPLY)
    assert worker.stdout.readline() == "granted\n"
    worker.terminate()
    assert worker.wait() == -signal.SIGTERM
    until(lambda: [entry.cause for entry in world.snapshot().waiting] == ["redo"])


WORKER = """
    import sys, threading, mwa
    agent, woken = mwa.WorldAgent("worker"), threading.Event()

    @agent.produces("sum", ttl=1)
    def summarise(inputs, redo):
        sys.stdout.write(redo.key + "\\n")
        woken.wait()
        agent.world.write(f"note[{redo.key}]", "beside")
        return "by the first"

    with agent:
        sys.stdin.readline()
        woken.set()
        sys.stdin.readline()
"""
FILES = {"file[id]": ["sum[id]"], "sum[id]": [], "note[id]": []}


def test_the_work_of_a_killed_producer_is_done_by_the_next(team, script):
    agent = team(FILES)
    world, successor = agent("a").world, agent("worker")
    world.transact({f"file[{number}]": number for number in range(20)})
    worker = script(WORKER)
    assert len({worker.stdout.readline() for _ in range(8)}) == 8
    worker.kill()
    successor.produces("sum")(lambda: "by the second")
    with successor:
        world.settled()
    assert list(world.read_family("sum").values()) == ["by the second"] * 20


@pytest.mark.parametrize("takes_it_again", [False, True])
def test_the_work_of_a_machine_that_slept_lands(team, script, takes_it_again):
    world = team(FILES)("a").world

    def until_waiting_for(cause):
        until(lambda: [entry.cause for entry in world.snapshot().waiting] == [cause])

    world.write("file[a]", 1)
    worker = script(WORKER)
    assert worker.stdout.readline() == "a\n"
    worker.send_signal(signal.SIGSTOP)
    until_waiting_for("redo")
    if takes_it_again:
        worker.send_signal(signal.SIGCONT)
        until_waiting_for("claimed")
    print(file=worker.stdin, flush=True)
    worker.send_signal(signal.SIGCONT)
    assert world.settled().values == {"file[a]": 1, "sum[a]": "by the first", "note[a]": "beside"}
    print(file=worker.stdin, flush=True)
    assert worker.stdout.read() == ""  # It ran once.


def test_a_late_answer_that_overtakes_its_nodes_new_claim_is_not_paid_for_twice(team, intercept):
    both, calls, answered, may_end = team(FILES)("both"), [], [], threading.Event()

    @intercept
    async def relay(op, fields, send):
        answer = None if op == "renew" else await send()
        if op == "next_work" and answer["work"] and calls:
            may_end.set()
            await eventually(lambda: "write" in answered)
        answered.append(op)
        return answer

    both.produces("sum", ttl=0.2)(lambda: calls.append(1) or may_end.wait(DEADLINE_S))
    both.world.transact({"file[a]": 1})
    with both:
        until(lambda: "write" in answered and "next_work" in answered[answered.index("write") :])
    assert (both.world.read("sum[a]"), calls) == (True, [1])


def test_the_end_of_the_loop_hands_work_back(agent):
    world, producer = agent("writer").world, agent("producer")

    async def main():
        began = asyncio.Event()

        @producer.produces("left")
        async def never():
            began.set()
            await asyncio.Event().wait()

        await producer.connect()
        await began.wait()

    world.write("source", 1)
    asyncio.run(main())
    assert [entry.cause for entry in world.snapshot().waiting] == ["redo"]
