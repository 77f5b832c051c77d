"""Takes ready nodes from the server, runs their producer, and answers."""

import asyncio
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .claims import Lease
from .connection import log
from .errors import InvalidRequest, MwaError, Unavailable
from .loops import call_user
from .models import Redo
from .nodes import Shape, covers
from .session import Session, describe
from .world import World, view


@dataclass(frozen=True)
class Result:
    """A producer's value, with a confidence and a reason."""

    value: Any
    confidence: float | None = None
    reason: str | None = None


@dataclass(eq=False)
class Producer:
    node: str
    function: Callable[..., Any]
    confidence: float | None
    concurrency: int
    ttl: float

    async def serve(self, session: Session, shape: Shape, after: int) -> None:
        name = shape.bare(self.node)
        wanted = asyncio.Event()
        session.keep_running(self._take_work(session, shape, wanted))
        while True:
            notices = await session.notices(after)
            after = notices[-1]["seq"] if notices else after
            # A quiet spell is a reason to look too: a replica may have handed work back.
            if not notices or any(n["type"] == "redo" and covers(name, n["node"]) for n in notices):
                wanted.set()

    async def _take_work(self, session: Session, shape: Shape, wanted: asyncio.Event) -> None:
        remote, name = session.remote, shape.bare(self.node)
        slots = asyncio.Semaphore(self.concurrency)

        def finish(lease: Lease, _job: object) -> None:
            lease.end()  # Even if the job was cancelled before it began.
            slots.release()

        while True:
            await slots.acquire()
            wanted.clear()
            lease = Lease(remote.connection, remote.agent, self.ttl, 0, "next_work", nodes=[name])
            try:
                work = (await asyncio.wrap_future(lease.answer))["work"]
            except Unavailable as error:
                work = None
                wanted.set()
                await asyncio.sleep(max(1, error.retry_after))
            except BaseException:
                lease.end()
                raise
            if work:
                job = session.run(self._answer(session, shape, lease, work))
                job.add_done_callback(functools.partial(finish, lease))
            else:
                slots.release()
                await wanted.wait()

    async def _answer(self, session: Session, shape: Shape, lease: Lease, work: Any) -> None:
        remote, redo, token = session.remote, Redo(**work["redo"]), work["claim"]["token"]
        try:
            error = await session.attempt(self._produce(session, shape, redo, work), redo)
            if error is not None:
                await remote.connection.call(
                    "fail", agent=remote.agent, node=redo.node, reason=describe(error), claim=token
                )
            lease.spent = True
        except MwaError as refusal:
            log.warning("the failure on %s was not recorded: %s", redo.node, refusal)
        finally:
            await asyncio.wrap_future(lease.end())

    async def _produce(self, session: Session, shape: Shape, redo: Redo, work: Any) -> None:
        remote = session.remote
        world = World(remote)
        for name in redo.omitted:
            if shape.is_family(name):
                members = await view(remote.connection, family=name, at=work["revision"])
                redo.inputs.update(members.values)
            elif fact := await world.fact(name, at=work["revision"]):
                redo.inputs[name] = fact.value
        holding = remote.reads.holding(redo.node, work["claim"]["token"])
        with remote.reads.step(redo.based_on) as step, holding:
            returned = await call_user(self.function, redo.inputs, redo)
            if redo.node in step.written:
                return
            if returned is None:
                raise InvalidRequest(
                    "the producer returned None; return Result(None) to write null"
                )
            result = returned if isinstance(returned, Result) else Result(returned)
            confidence = self.confidence if result.confidence is None else result.confidence
            receipt = await world.write(redo.node, result.value, confidence, result.reason, wait=0)
        if receipt.status == "rejected" and receipt.resolution:
            log.warning("the value for %s was rejected: %s", redo.node, receipt.resolution.reason)
