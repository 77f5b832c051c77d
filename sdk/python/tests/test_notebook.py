"""A notebook has a loop that is always running, and cells that are run again."""

import asyncio

import pytest
from servers import eventually

from mwa import NotSettled


@pytest.mark.parametrize("kind", ["plain", "async", "async and under way"])
async def test_a_blocking_wait_lets_the_agents_own_producers_run(agent, kind):
    both, began, calls = agent("both"), asyncio.Event(), []

    async def double(inputs):
        calls.append(inputs)
        if kind == "async and under way" and len(calls) == 1:
            began.set()
            await asyncio.Event().wait()
        return await both.world.read("source") * 2

    both.produces("left")((lambda inputs: inputs["source"] * 2) if kind == "plain" else double)
    await both.connect()
    both.blocking.write("source", 2)
    if kind == "async and under way":
        await began.wait()
    assert both.blocking.settled().values["left"] == 4
    assert len(calls) == {"plain": 0, "async": 1, "async and under way": 2}[kind]


def test_a_blocking_update_in_an_async_handler_of_a_script(agent):
    both = agent("both")

    @both.produces("left")
    async def count():
        return both.blocking.update("counter", lambda number: 1, inputs=[]).status

    with both:
        both.world.write("source", 1)
        assert both.world.settled().values["left"] == "applied"


PRODUCER = """
@producer.produces("left")
async def left(inputs):
    began.set()
    return {}
"""


@pytest.mark.parametrize("cell", ["function", "function and connect", "agent too"])
@pytest.mark.parametrize("old", ["'old'", "inputs['sauce']", "await asyncio.Event().wait()"])
async def test_a_cell_that_is_run_again_replaces_its_producer(agent, old, cell):
    world, began = agent("writer").world, asyncio.Event()
    notebook = {"producer": agent("producer"), "began": began, "asyncio": asyncio}
    exec(PRODUCER.format(old), notebook)
    await notebook["producer"].connect()
    await world.write("source", 0)
    await began.wait()
    if "sauce" in old:
        with pytest.raises(NotSettled, match="sauce"):
            await world.settled()

    if cell == "agent too":
        notebook["producer"] = agent("producer")
    exec(PRODUCER.format("['new', inputs['source']]"), notebook)
    if cell != "function":
        await notebook["producer"].connect()
    for source in range(old == "'old'", 6):
        if source:
            await world.write("source", source)
        assert (await world.settled()).values["left"] == ["new", source]


HANDLER = """
@listener.on_world_update("note")
def hear(value):
    heard.append(("{}", value))
"""


async def test_a_cell_that_is_run_again_replaces_its_handler(agent):
    world, listener, heard = agent("writer").world, agent("listener"), []
    notebook = {"listener": listener, "heard": heard}
    for version in ("old", "new"):
        exec(HANDLER.format(version), notebook)
        await listener.connect()
    for value in range(3):
        await world.write("note", value)
    await eventually(lambda: len(heard) >= 3)
    assert heard == [("new", 0), ("new", 1), ("new", 2)]


async def test_namesakes_in_one_file_and_closures_are_different_handlers(agent):
    world, listener, heard = agent("writer").world, agent("listener"), []

    for number in (1, 2):

        @listener.on_world_update("note")
        def _(*, number=number):
            heard.append(number)

    @listener.on_world_update("note")
    def _():
        heard.append(3)

    await listener.connect()
    await world.write("note", 1)
    await eventually(lambda: sorted(heard) == [1, 2, 3])


async def test_two_spellings_of_a_family_have_one_producer(team):
    agent = team({"file[path]": ["sum[path]"], "sum[path]": []})
    world, producer = agent("writer").world, agent("producer")
    for name in ("sum", "sum[path]"):
        producer.produces(name)(lambda *, name=name: name)
        await producer.connect()
    await world.transact({f"file[{number}]": 1 for number in range(10)})
    await world.settled()
    assert set((await world.read_family("sum")).values()) == {"sum[path]"}
