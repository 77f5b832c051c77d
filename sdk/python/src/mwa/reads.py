"""Remembers what was read, and turns it into a write's `based_on`.

In a step, such as one run of a handler, everything read is an input of what is written next.
Outside one there is no telling which reads mattered, so only the written node and its parents on
the map count. A node that was not read is written blind: that replaces the agent's own value, and
meets anybody else's as a conflict.
"""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from .loops import caller
from .models import Receipt
from .nodes import split

REMEMBERED_NODES = 100_000
"""Outside a step. Past this, the oldest read is forgotten."""


@dataclass
class Step:
    reads: dict[str, int]
    written: set[str] = field(default_factory=set)


class Reads:
    """One agent's reads. Apart from `step` and `holding`, it is used on the network loop only."""

    def __init__(self) -> None:
        self._step: ContextVar[Step | None] = ContextVar("mwa_step", default=None)
        self._claims: ContextVar[Mapping[str, int]] = ContextVar("mwa_claims")
        self._latest: OrderedDict[str, int] = OrderedDict()
        # Tasks that read and write side by side must not borrow each other's newer reads.
        self._by_caller: WeakKeyDictionary[object, OrderedDict[str, int]] = WeakKeyDictionary()

    @property
    def current(self) -> Step | None:
        return self._step.get()

    @contextmanager
    def step(self, reads: Mapping[str, int]) -> Iterator[Step]:
        step = Step(dict(reads))
        reset = self._step.set(step)
        try:
            yield step
        finally:
            self._step.reset(reset)

    @contextmanager
    def holding(self, node: str, token: int) -> Iterator[None]:
        reset = self._claims.set({**self._claims.get({}), node: token})
        try:
            yield
        finally:
            self._claims.reset(reset)

    def claim_on(self, node: str) -> int | None:
        return self._claims.get({}).get(node)

    def record(self, node: str, revision: int) -> None:
        if step := self.current:
            step.reads[node] = revision
            return
        for memory in (self._by_caller.setdefault(caller.get(), OrderedDict()), self._latest):
            memory[node] = revision
            memory.move_to_end(node)
            if len(memory) > REMEMBERED_NODES:
                memory.popitem(last=False)

    def seen(self, nodes: list[str]) -> dict[str, int]:
        """The revisions at which these were read. Those that were not read are left out."""
        revisions = {}
        for memory in reversed(self._memories()):
            revisions.update({node: memory[node] for node in nodes if node in memory})
        return revisions

    def is_empty(self) -> bool:
        return not any(self._memories())

    def inputs_in_step(self, step: Step, node: str) -> list[str]:
        """A family that was read stands for its members, but is no input of one of its own."""
        return [
            name
            for name in step.reads
            if name != split(node)[0]
            and (split(name)[1] is None or split(name)[0] not in step.reads)
        ]

    def wrote(self, receipt: Receipt, value: Any, retraction: bool = False) -> None:
        """An author has seen what it wrote, but not a merged value, nor a rival's."""
        if step := self.current:
            step.written.add(receipt.node)
        fact = receipt.fact
        stands = fact is None if retraction else fact is not None and fact.value == value
        if receipt.ok and stands:
            for memory in self._memories():
                if receipt.node in memory:
                    memory[receipt.node] = fact.revision if fact else 0

    def _memories(self) -> list[dict[str, int]]:
        if step := self.current:
            return [step.reads]
        return [self._by_caller.get(caller.get(), {}), self._latest]
