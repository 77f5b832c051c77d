"""One agent's requests: each change carries its author's reads, of which the server picks."""

import asyncio
import gc
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from .connection import Connection
from .errors import InvalidRequest
from .models import WorldView
from .nodes import normal, split
from .reads import Reads, Run
from .run_file import RunFile

_REQUESTS_AT_ONCE = 128
_READS_SENT = 200
"""With more reads than this outside a run, the server is asked which ones count."""
_MEMBERS_SENT = 1000
"""A text or a statement that was read longer ago than so many others is written as if unread."""


@dataclass(frozen=True)
class Inputs:
    """What an author says that a change rests on. By default, that is what was tracked."""

    inputs: list[str] | None = None
    based_on: dict[str, int] | None = None
    pin: bool = False

    @staticmethod
    def of(
        inputs: Iterable[str] | None, based_on: Mapping[str, int] | None, pin: bool = False
    ) -> "Inputs":
        if inputs is None and based_on is None and not pin:
            return TRACKED
        if (inputs is not None) + (based_on is not None) + pin > 1:
            raise InvalidRequest("give only one of `inputs`, `based_on` and `pin`")
        if inputs is not None:
            inputs = [normal(name) for name in ([inputs] if isinstance(inputs, str) else inputs)]
        return Inputs([] if pin else inputs, None if based_on is None else revisions(based_on), pin)


TRACKED = Inputs()


def revisions(reads: Mapping[str, int]) -> dict[str, int]:
    """Reads that come from the user's code."""
    if not isinstance(reads, Mapping) or not all(
        isinstance(node, str) and type(revision) is int and revision >= 0
        for node, revision in reads.items()
    ):
        raise InvalidRequest(
            f"reads map node names to revisions, as `run.save()` gives them; got {reads!r:.200}"
        )
    return {normal(node): revision for node, revision in reads.items()}


async def view(connection: Connection, **query: Any) -> WorldView:
    pages = await connection.pages("get_world", **query)
    facts = {node: fact for page in pages for node, fact in page["facts"].items()}
    # None of what is made here is garbage, and looking for some would take two thirds of the time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return WorldView.model_validate({**pages[0], "facts": facts, "next": None})
    finally:
        if was_collecting:
            gc.enable()


class Client:
    """One agent's name, connection and reads, shared by `world` and `blocking`."""

    def __init__(self, connection: Connection, agent: str) -> None:
        self.connection = connection
        self.agent = agent
        self.reads = Reads(agent, RunFile.inherited(connection.world))
        self._in_flight = asyncio.Semaphore(_REQUESTS_AT_ONCE)

    async def call(self, op: str, **fields: Any) -> Any:
        """Renewals and long polls skip this queue, so a burst of writes cannot delay them."""
        async with self._in_flight:
            return await self.connection.call(op, **fields)

    async def change(
        self, op: str, id: str | None, nodes: list[str], rests_on: Inputs, **fields: Any
    ) -> Any:
        """Sends a write, a retraction or a transaction, with what all of its steps share."""
        run = self.reads.current
        if rests_on == TRACKED and run is None and nodes:
            fields["read"] = await self._remembered(nodes) or None
        elif rests_on == TRACKED and run and op != "retract":
            fields["untied"] = dict(run.untied) or None
        if run and run.producer and not run.producer.is_answered:
            fields["run"], run.producer.has_written = run.producer.token, True
        return await self.call(op, agent=self.agent, id=id or os.urandom(16).hex(), **fields)

    async def add_members(
        self, op: str, family: str, id: str | None, rests_on: Inputs, **items: Any
    ) -> Any:
        """Sends texts or statements. The server names their nodes, and picks the reads of those."""
        run, based_on = self.reads.current, rests_on.based_on
        if based_on is None:
            items["read"] = self.reads.latest_members(family, _MEMBERS_SENT) or None
            if rests_on.inputs is not None:
                based_on = await self._named(rests_on.inputs)
            elif run:
                based_on = run.inputs()
        if rests_on.inputs == [] and run and run.producer:
            items["independent"] = True
        return await self.change(op, id, [], rests_on, based_on=based_on, **items)

    async def step(self, node: str, rests_on: Inputs) -> dict[str, Any]:
        """The fields by which a change to one node says what its author saw and holds."""
        reads, based_on = self.reads, rests_on.based_on
        if based_on is None:
            if rests_on.inputs is not None:
                based_on = await self._named(rests_on.inputs)
            else:
                based_on = run.inputs() if (run := reads.current) else {}
            # By the latest read of the node itself, the server tells an update from a race.
            based_on.pop(node, None)
            based_on |= reads.seen([node, split(node)[0]])
        return {"node": node, "based_on": based_on, "claim": reads.claim_on(node)}

    async def write_step(self, node: str, rests_on: Inputs) -> dict[str, Any]:
        fields, run = await self.step(node, rests_on), self.reads.current
        if rests_on.pin:
            fields["pin"] = True
        if rests_on.inputs == [] and run and run.producer and run.producer.node != node:
            fields["independent"] = True
        return fields

    async def _remembered(self, nodes: list[str]) -> dict[str, int]:
        memories = [memory.revisions for memory in self.reads.memories()]
        if (
            max(map(len, memories)) <= _READS_SENT
            and len(names := set().union(*memories)) <= _READS_SENT
        ):
            return self.reads.seen(names)
        return self.reads.seen_of(await self._parents(nodes))

    async def _parents(self, nodes: list[str]) -> set[str]:
        answers = await asyncio.gather(*(self.call("get_parents", node=node) for node in nodes))
        return {parent for answer in answers for parent in answer["parents"]}

    async def earlier_reads(self, node: str, inputs: list[str] | None) -> Run:
        """What a write to the node would rest on outside a run, as a run that is over."""
        own = {node, split(node)[0]}
        memories = self.reads.memories()
        has_others = any(name not in own for memory in memories for name in memory.revisions)
        names = await self._parents([node]) if inputs is None and has_others else inputs or ()
        run = Run({name: at for name, at in self.reads.seen_of(names).items() if name not in own})
        run.is_over = True
        return run

    async def _named(self, names: list[str]) -> dict[str, int]:
        """The reads of these nodes and families. Those that were not read are left out."""
        run = self.reads.current
        known = run.save() if run else self.reads.seen_of(names)
        wanted = set(names)
        named = {node: at for node, at in known.items() if {node, split(node)[0]} & wanted}
        for name in names:
            family = split(name)[0]
            if name not in named and family in known:
                fact = (await self.call("get_fact", node=name, at=known[family]))["fact"]
                named[name] = fact["revision"] if fact else 0
        return named
