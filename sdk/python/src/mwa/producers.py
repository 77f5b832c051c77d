"""Takes ready nodes from the server, runs their producer, and answers."""

import asyncio
import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .calls import Interrupted
from .claims import Lease
from .connection import log
from .errors import ClaimLost, InvalidRequest, MwaError, Unavailable
from .failures import describe, summary, transient
from .models import Receipt, Redo
from .nodes import covers
from .reads import Run, Work
from .remote import TRACKED, Basis, view
from .retries import Pace, Tries
from .session import Session
from .values import plain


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
    retries: int | None

    async def serve(self, session: Session, name: str, after: int) -> None:
        """`name` is its node as the server knows it."""
        worker = _Worker(self, session, name)
        session.keep_running(worker.take_work(), self)
        while True:
            notices = await session.notices(after)
            after = notices[-1]["seq"] if notices else after
            # A quiet spell is a reason to look too: a replica may have handed work back.
            if not notices or any(n["type"] == "redo" and covers(name, n["node"]) for n in notices):
                worker.wanted.set()


class _Worker:
    """A producer in a running agent."""

    def __init__(self, producer: Producer, session: Session, name: str) -> None:
        self._producer, self._session, self._name = producer, session, name
        self._remote = session.remote
        self._slots = asyncio.Semaphore(producer.concurrency)
        self._pace = Pace()
        self._runs: dict[str, tuple[int, asyncio.Task[None]]] = {}
        self._handed_back: dict[str, Tries] = {}
        self.wanted = asyncio.Event()

    async def take_work(self) -> None:
        remote, ttl = self._remote, self._producer.ttl
        while True:
            await self._slots.acquire()
            self.wanted.clear()
            lease = Lease(remote.connection, remote.agent, ttl, 0, "next_work", nodes=[self._name])
            try:
                offer = (await asyncio.wrap_future(lease.answer))["work"]
            except Unavailable as error:
                offer = None
                self.wanted.set()
                await asyncio.sleep(max(1, error.retry_after))
            except BaseException:
                await asyncio.wrap_future(lease.end())
                raise
            if offer:
                node = offer["redo"]["node"]
                token, running = self._runs.get(node, (0, None))
                earlier = running if token > offer["runs_over"] else None
                job = self._session.run(self._job(lease, offer, earlier), self._producer)
                job.add_done_callback(functools.partial(self._job_ended, node, lease))
                if earlier is None:
                    self._runs[node] = offer["claim"]["token"], job
            else:
                self._slots.release()
                await self.wanted.wait()

    def _job_ended(self, node: str, lease: Lease, job: "asyncio.Task[None]") -> None:
        lease.end()  # Even if the job was cancelled before it began.
        self._slots.release()
        if node in self._runs and self._runs[node][1] is job:
            del self._runs[node]

    async def _job(self, lease: Lease, offer: Any, earlier: "asyncio.Task[None] | None") -> None:
        try:
            if earlier is None:
                await self._work(lease, offer)
            else:
                # Its claim ran out, as while the machine slept, but its answer can still land.
                await asyncio.wait([earlier])
        finally:
            try:
                await asyncio.wrap_future(lease.end())
            finally:  # The agent's end may cancel this in mid-release, and has to wait for it.
                await asyncio.wrap_future(lease.end())
        if not lease.spent:
            self.wanted.set()

    async def _work(self, lease: Lease, offer: Any) -> None:
        """Tries until there is an answer or a failure, or until the node has to be taken anew."""
        session, node = self._session, offer["redo"]["node"]
        tries = self._handed_back.pop(node, None)
        if tries is None or tries.is_expired:
            tries = Tries(self._producer.retries)
        while True:
            began = await self._pace.begin()
            redo = Redo(**json.loads(json.dumps(offer["redo"])))  # The function may change it.
            work = Work(node, offer["claim"]["token"])
            run = Run(redo.based_on, work)
            with self._remote.reads.running(run):
                error = await session.attempt(self._produce(redo, offer["revision"], work, lease))
            if error is None:
                self._pace.succeeded()
                return
            pause_s = None if work.is_answered else self._pause_s(error, began, tries)
            if pause_s is None:
                await session.report(error, redo)
                await self._fail(run, work, error, lease)
                return
            if not isinstance(error, Interrupted):
                log.warning("%s will be tried again: %s", node, summary(error))
            await asyncio.sleep(pause_s)
            if work.has_written:
                # Only under a new claim can the server tell that attempt's facts from the next's.
                kept = {name: t for name, t in self._handed_back.items() if not t.is_expired}
                self._handed_back = kept | {node: tries}
                return

    def _pause_s(self, error: BaseException, began: float, tries: Tries) -> float | None:
        if isinstance(error, Interrupted):
            return 0
        cause = transient(error)
        if cause and cause.is_throttled:
            self._pace.throttled(began, cause.retry_after_s)
        return tries.pause_s(cause)

    async def _produce(self, redo: Redo, revision: int, work: Work, lease: Lease) -> None:
        for name in redo.omitted:
            facts = (await view(self._remote.connection, select=name, at=revision)).facts
            redo.inputs.update(
                (node, fact.value)
                for node, fact in facts.items()
                if not (redo.missing and (fact.stale or node in redo.missing))
            )
        function = self._producer.function
        returned = await self._session.home.call(function, redo.inputs, redo, repeatable=True)
        if not work.is_answered:
            await self._answer(work, **work.own_write or self._content(returned))
            lease.spent = work.is_answered = True

    def _content(self, returned: Any) -> dict[str, Any]:
        if returned is None:
            raise InvalidRequest("the producer returned None; return Result(None) to write null")
        result = returned if isinstance(returned, Result) else Result(returned)
        confidence = self._producer.confidence if result.confidence is None else result.confidence
        return {"value": plain(result.value), "confidence": confidence, "reason": result.reason}

    async def _answer(self, work: Work, basis: Basis = TRACKED, **content: Any) -> None:
        remote = self._remote
        step = await remote.write_step(work.node, basis) | {"claim": work.token}
        answer = await remote.change(
            "write", None, [work.node], basis, wait_ms=0, **content, **step
        )
        receipt = Receipt(**answer)
        if receipt.status == "rejected" and receipt.resolution:
            log.warning("the value for %s was rejected: %s", work.node, receipt.resolution.reason)

    async def _fail(self, run: Run, work: Work, error: BaseException, lease: Lease) -> None:
        try:
            await self._remote.connection.call(
                "fail",
                agent=self._remote.agent,
                node=work.node,
                reason=describe(error),
                run=work.token,
                claim=work.token,
                based_on=run.inputs(),
                untied=run.untied,
            )
            lease.spent = True
        except ClaimLost:
            pass  # The run is over already.
        except MwaError as refusal:
            log.warning("the failure on %s was not recorded: %s", work.node, refusal)
