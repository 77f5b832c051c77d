"""Hands notices to one handler, in order and one at a time."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

from .loops import call_user
from .models import ConflictLost, WorldUpdate
from .nodes import Shape, covers
from .session import Session


@dataclass(eq=False)
class Listener:
    kind: str
    """The type of notice."""
    nodes: list[str]
    """Empty for every notice of that type."""
    handler: Callable[..., Any]

    async def listen(
        self, session: Session, shape: Shape, watches: list[str], registered: dict[str, int]
    ) -> None:
        names = [shape.bare(node) for node in self.nodes]
        if self.kind == "world_update":
            async for update in _standing(session, shape, names or watches, registered["revision"]):
                await self._deliver(session, update)
        after = registered["seq"]
        while True:
            for notice in await session.notices(after):
                after = notice["seq"]
                wanted = not names or any(covers(name, notice["node"]) for name in names)
                if notice["type"] == self.kind and wanted:
                    model = WorldUpdate if self.kind == "world_update" else ConflictLost
                    # Handlers share a page, and may change what they are given.
                    await self._deliver(session, model(**notice).model_copy(deep=True))

    async def _deliver(self, session: Session, notice: WorldUpdate | ConflictLost) -> None:
        async def handle() -> None:
            reads = session.remote.reads
            if isinstance(notice, WorldUpdate):
                with reads.step({notice.node: notice.fact_revision}):
                    await call_user(self.handler, notice.value, notice)
            else:
                with reads.step({notice.winner_node: notice.winner_revision}):
                    await call_user(self.handler, notice)

        await asyncio.wait([session.run(session.attempt(handle(), notice))])


async def _standing(
    session: Session, shape: Shape, names: list[str], revision: int
) -> AsyncIterator[WorldUpdate]:
    """The facts that stood when the agent registered, oldest first. Notices take it from there."""
    connection = session.remote.connection
    facts: dict[str, Any] = {}
    for name in names:
        if shape.is_family(name):
            for page in await connection.pages(
                "get_world", family=name, at=revision, retry_s=math.inf
            ):
                facts.update(page["facts"])
        else:
            reading = await connection.call("get_fact", node=name, at=revision, retry_s=math.inf)
            if reading["fact"]:
                facts[name] = reading["fact"]
    for node, fact in sorted(facts.items(), key=lambda entry: entry[1]["revision"]):
        yield WorldUpdate(
            seq=0,
            revision=fact["revision"],
            node=node,
            value=fact["value"],
            fact_revision=fact["revision"],
            agent=fact["agent"],
            reason=fact["reason"],
            affected_nodes=[node],
        )
