"""An agent's view of its world: reads that are remembered, and writes that say what was read."""

import asyncio
import json
import random
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter

from .claims import Hold
from .connection import LONG_POLL_MS, Connection
from .errors import NotSettled
from .loops import Blocking, call_user, hosted_operation, operation
from .models import Context, Episode, Fact, Receipt, TransactionReceipt, WorldView
from .nodes import normal, split
from .reads import Reads
from .values import plain

CLAIM_TTL_S = 30.0
_REQUESTS_AT_ONCE = 128


class Remote:
    """What one agent's views of a world share."""

    def __init__(self, connection: Connection, agent: str) -> None:
        self.connection = connection
        self.agent = agent
        self.reads = Reads()
        self._turns = asyncio.Semaphore(_REQUESTS_AT_ONCE)

    async def call(self, op: str, **fields: Any) -> Any:
        """Renewals and long polls go round this queue, so a burst of writes cannot delay them."""
        async with self._turns:
            return await self.connection.call(op, **fields)

    async def change(self, op: str, id: str | None = None, **fields: Any) -> Any:
        return await self.call(op, agent=self.agent, id=id or uuid.uuid4().hex, **plain(fields))

    async def grounds(self, node: str, inputs: Iterable[str] | None = None) -> dict[str, Any]:
        """The fields by which a change to `node` says what its author saw and holds."""
        reads = self.reads
        based_on = reads.seen([node])
        if inputs is not None:
            names = [normal(name) for name in ([inputs] if isinstance(inputs, str) else inputs)]
        elif step := reads.current:
            names = reads.inputs_in_step(step, node)
        else:
            names = [] if reads.is_empty() else (await self.connection.shape()).parents(node)
        based_on = {**reads.seen(names), **based_on}
        return {"node": node, "based_on": based_on, "claim": reads.claim_on(node)}


async def view(connection: Connection, **query: Any) -> WorldView:
    pages = await connection.pages("get_world", **plain(query))
    facts = {node: fact for page in pages for node, fact in page["facts"].items()}
    return WorldView.model_validate({**pages[0], "facts": facts, "next": None})


class World:
    """Await its methods in async code. Where no event loop is running, they block instead."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._connection = remote.connection
        self._reads = remote.reads

    @property
    def name(self) -> str | None:
        """Known at the latest after the first request."""
        return self._connection.world

    @operation
    async def read(
        self,
        node: str,
        model: Any = None,
        *,
        at: int | None = None,
        valid_at: datetime | str | None = None,
    ) -> Any:
        """The node's value, or None if it is unset. With `model`, pydantic validates it as that."""
        fact = await self.fact(node, at=at, valid_at=valid_at)
        if fact is None:
            return None
        if model is None:
            return fact.value
        return TypeAdapter(model).validate_json(json.dumps(fact.value))

    @operation
    async def fact(
        self, node: str, *, at: int | None = None, valid_at: datetime | str | None = None
    ) -> Fact | None:
        """The value with its author and state. A look at the past does not count as a read."""
        answer = await self._remote.call("get_fact", node=node, at=at, valid_at=plain(valid_at))
        fact = Fact(**answer["fact"]) if answer["fact"] else None
        if at is None and valid_at is None:
            self._reads.record(answer["node"], fact.revision if fact else 0)
        return fact

    @operation
    async def read_family(self, family: str) -> dict[str, Any]:
        """Every member's value, by its whole name. A member that comes later is a change too."""
        family = split(normal(family))[0]
        members = await view(self._connection, family=family)
        self._reads.record(family, members.revision)
        for node, fact in members.facts.items():
            self._reads.record(node, fact.revision)
        return members.values

    @operation
    async def write(
        self,
        node: str,
        value: Any,
        confidence: float | None = None,
        reason: str | None = None,
        *,
        inputs: Iterable[str] | None = None,
        valid_from: datetime | str | None = None,
        wait: float = 5,
        id: str | None = None,
    ) -> Receipt:
        """Writes a value, and waits up to `wait` seconds for a verdict if it is contested.

        `inputs` names the reads that the value rests on, where that is not all of them.
        """
        value = plain(value)
        answer = await self._remote.change(
            "write",
            id,
            value=value,
            confidence=confidence,
            reason=reason,
            valid_from=valid_from,
            wait_ms=round(wait * 1000),
            **await self._remote.grounds(normal(node), inputs),
        )
        receipt = Receipt(**answer)
        self._reads.wrote(receipt, value)
        return receipt

    @operation
    async def retract(self, node: str, reason: str, *, id: str | None = None) -> Receipt:
        """Unsets a node."""
        grounds = await self._remote.grounds(normal(node))
        receipt = Receipt(**await self._remote.change("retract", id, reason=reason, **grounds))
        self._reads.wrote(receipt, None, retraction=True)
        return receipt

    @operation
    async def transact(
        self,
        writes: Mapping[str, Any],
        retractions: Mapping[str, str] | None = None,
        *,
        confidence: float | None = None,
        reason: str | None = None,
        inputs: Iterable[str] | None = None,
        id: str | None = None,
    ) -> TransactionReceipt:
        """Applies all the writes (node to value) and retractions (node to reason), or none."""
        grounds = self._remote.grounds
        values = plain(dict(writes))
        shared = {"confidence": confidence, "reason": reason}
        answer = await self._remote.change(
            "transact",
            id,
            writes=[
                {"value": value, **shared, **await grounds(normal(node), inputs)}
                for node, value in values.items()
            ],
            retractions=[
                {"reason": why, **await grounds(normal(node), inputs)}
                for node, why in (retractions or {}).items()
            ],
        )
        outcome = TransactionReceipt(**answer)
        for receipt, value in zip(outcome.receipts, values.values(), strict=False):
            self._reads.wrote(receipt, value)
        for receipt in outcome.receipts[len(values) :]:
            self._reads.wrote(receipt, None, retraction=True)
        return outcome

    @hosted_operation
    async def update(self, node: str, change: Callable[[Any], Any]) -> Receipt:
        """Writes `change(value)`, and starts again if somebody else wrote the node meanwhile.

        Once the agent's `timeout` has passed, the last receipt comes back as `rejected`.
        """
        world, node = World(self._remote), normal(node)
        deadline, pause_s = time.monotonic() + self._connection.timeout, 0.002
        while True:
            with self.step():
                read = await world.fact(node)
                value = await call_user(change, read.value if read else None)
                # A transaction is refused where a write would open a conflict.
                (receipt,) = (await world.transact({node: value})).receipts
            raced = (receipt.fact and receipt.fact.revision) != (read and read.revision)
            if receipt.status == "applied" or not raced:
                await world._remember(receipt, value)
                return receipt
            if time.monotonic() >= deadline:
                return receipt.model_copy(update={"status": "rejected", "changed": [node]})
            await asyncio.sleep(random.uniform(0, pause_s))
            pause_s = min(pause_s * 2, 0.25)

    @operation
    async def _remember(self, receipt: Receipt, value: Any) -> None:
        self._reads.wrote(receipt, plain(value))

    @contextmanager
    def step(self) -> Iterator[None]:
        """Treats a block like a handler: all that it reads is an input of what it writes."""
        outer = self._reads.current
        with self._reads.step(outer.reads if outer else {}):
            yield

    def claim(
        self,
        node: str | None = None,
        *,
        skill: str | None = None,
        ttl: float = CLAIM_TTL_S,
        wait: float = 0,
    ) -> Hold:
        """Holds a node or a skill for a `with` or `async with` block.

        Raises `ClaimHeld` if somebody else still has it after `wait` seconds.
        """
        agent = self._remote.agent
        return Hold(self._connection, self._reads, agent, ttl, wait, node=node, skill=skill)

    @operation
    async def retry(self, node: str) -> bool:
        """Asks again for a node whose producer failed. False if there was nothing to ask for."""
        answer = await self._remote.call("resume", agent=self._remote.agent, node=node)
        return bool(answer["changed"])

    @operation
    async def settled(self, timeout: float = 60) -> WorldView:
        """Waits until nothing is left to do, or raises `NotSettled` with what is waiting."""
        deadline = time.monotonic() + timeout
        while True:
            wait_ms = round(min(max(deadline - time.monotonic(), 0) * 1000, LONG_POLL_MS))
            state = await view(self._connection, wait_ms=wait_ms)
            if state.settled:
                return state
            if time.monotonic() >= deadline:
                raise NotSettled(state.waiting)

    @operation
    async def snapshot(
        self, *, at: int | None = None, valid_at: datetime | str | None = None
    ) -> WorldView:
        """Every fact, and what is waiting. It does not count as a read."""
        return await view(self._connection, at=at, valid_at=valid_at)

    @operation
    async def history(self, node: str) -> list[Episode]:
        """Every write to the node, oldest first, losing ones included."""
        pages = await self._connection.pages("get_history", node=node)
        return [Episode(**episode) for page in pages for episode in page["episodes"]]

    @operation
    async def context(
        self,
        node: str | None = None,
        *,
        question: str | None = None,
        budget_bytes: int | None = None,
    ) -> Context:
        """What bears on a node or a question. The focus and what lies upstream count as read."""
        query = {"node": node, "question": question, "budget_bytes": budget_bytes}
        context = Context.model_validate_json(await self._connection.get("/context", **query))
        for entry in context.nodes:
            if entry["relation"] in ("focus", "upstream") and entry["node"] in context.based_on:
                self._reads.record(entry["node"], context.based_on[entry["node"]])
        return context

    @operation
    async def context_text(
        self,
        node: str | None = None,
        *,
        question: str | None = None,
        budget_bytes: int | None = None,
    ) -> str:
        """The same, as text for a prompt."""
        # Revisions first: if the text is newer, a write errs towards stale.
        await self.context(node, question=question, budget_bytes=budget_bytes)
        query = {"node": node, "question": question, "budget_bytes": budget_bytes}
        return (await self._connection.get("/context", format="text", **query)).decode()


class BlockingWorld(World, Blocking):
    """The same methods, typed as blocking. They block even where an event loop is running."""
