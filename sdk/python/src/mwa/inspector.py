"""Looks at a world without taking part in it."""

from typing import Any

from .connection import Connection
from .models import CausalStep, Conflict
from .world import view


class WorldInspector:
    """Finds the server and the world as `WorldAgent` does. A read-only token is enough."""

    def __init__(
        self,
        mwa_url: str | None = None,
        *,
        world: str | None = None,
        token: str | None = None,
        timeout: float = 30,
    ) -> None:
        self._connection = Connection(mwa_url, token, world, None, timeout)

    async def get_current_state(self) -> dict[str, Any]:
        """The value of every node that is set."""
        return (await view(self._connection)).values

    async def get_conflict_log(
        self, node: str | None = None, status: str | None = None
    ) -> list[Conflict]:
        """Every conflict, with its rivals and its verdict."""
        pages = await self._connection.pages("get_conflicts", node=node, status=status)
        return [Conflict(**conflict) for page in pages for conflict in page["conflicts"]]

    async def get_causal_chain(self, node: str) -> list[CausalStep]:
        """The node's fact, then the facts that it rests on, nearest first."""
        answer = await self._connection.call("get_why", node=node, limit=10_000)
        return [CausalStep(**step) for step in answer["steps"]]
