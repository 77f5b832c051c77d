"""The tasks of a running agent, its feed of notices, and how they end."""

import asyncio
import contextlib
import math
import traceback
from collections.abc import Callable, Coroutine
from concurrent.futures import InvalidStateError
from contextvars import ContextVar
from typing import Any

from .connection import LONG_POLL_MS, log
from .errors import UnknownWorld
from .loops import call_user, signal
from .world import Remote

_REASON_CHARACTERS = 2000

_supervisors: set["asyncio.Task[None]"] = set()
"""An event loop holds its tasks only weakly, and an agent runs even if nobody keeps it."""

in_handler: ContextVar[bool] = ContextVar("mwa_in_handler", default=False)


def describe(error: BaseException) -> str:
    """An exception as a reason that the server accepts."""
    text = "".join(traceback.format_exception_only(error)).strip()
    return text[:_REASON_CHARACTERS].encode(errors="replace").decode()


class Session:
    """Lives on one event loop. Only `stop` and `finished` may be used from elsewhere."""

    def __init__(self, remote: Remote, error_handlers: list[Callable[..., Any]]) -> None:
        self.remote = remote
        self.finished = signal()
        """Its result is the error that ended the session, or None."""
        self.loop = asyncio.get_running_loop()
        self._error_handlers = error_handlers
        self._error: BaseException | None = None
        self._stop = signal()
        self._ending = False
        self._loops: set[asyncio.Task[Any]] = set()
        self._runs: set[asyncio.Task[Any]] = set()
        self._polls: dict[int, asyncio.Task[list[Any]]] = {}
        supervisor = asyncio.create_task(self._supervise())
        _supervisors.add(supervisor)
        supervisor.add_done_callback(_supervisors.discard)

    def stop(self, grace: float) -> None:
        with contextlib.suppress(InvalidStateError):
            self._stop.set_result(grace)

    @property
    def is_stopping(self) -> bool:
        return self._stop.done()

    def keep_running(self, work: Coroutine[Any, Any, Any]) -> "asyncio.Task[Any]":
        """Starts one of the SDK's own loops. If it fails, the agent cannot go on."""
        task = asyncio.create_task(work)
        self._loops.add(task)
        task.add_done_callback(self._loop_ended)
        if self._ending:
            task.cancel()
        return task

    def _loop_ended(self, task: "asyncio.Task[Any]") -> None:
        self._loops.discard(task)
        if not task.cancelled() and (error := task.exception()) and not self.is_stopping:
            log.error("agent %s stops: %s", self.remote.agent, error)
            self._error = error
            self.stop(0)

    def run(self, work: Coroutine[Any, Any, Any]) -> "asyncio.Task[Any]":
        """Starts a piece of work that `stop` gives time to finish."""
        task = asyncio.create_task(work)
        self._runs.add(task)
        task.add_done_callback(self._runs.discard)
        return task

    async def attempt(self, work: Coroutine[Any, Any, Any], about: Any) -> BaseException | None:
        """Runs the user's code, and reports and returns its failure."""

        async def marked() -> None:
            in_handler.set(True)
            await work

        # In a task of its own, so that a stray CancelledError is a failure and not our own end.
        (error,) = await asyncio.gather(marked(), return_exceptions=True)
        if error is not None:
            log.error("agent %s failed on %s", self.remote.agent, about.node, exc_info=error)
            for handler in self._error_handlers:
                try:
                    in_handler.set(True)
                    await call_user(handler, error, about)
                except Exception:
                    log.exception("the error handler of agent %s failed", self.remote.agent)
        return error

    async def notices(self, after: int) -> list[Any]:
        """Waits a while for the notices that follow `after`.

        Each handler keeps its own place, so a slow one holds up no other and nothing queues here.
        Those that are up to date share one request.
        """
        if after not in self._polls:
            self._polls[after] = self.keep_running(self._poll(after))
        return await asyncio.shield(self._polls[after])

    async def _poll(self, after: int) -> list[Any]:
        connection = self.remote.connection
        try:
            page = await connection.call(
                "get_notices",
                agent=self.remote.agent,
                after=after,
                wait_ms=LONG_POLL_MS,
                retry_s=math.inf,
            )
        finally:
            del self._polls[after]
        if page["seq"] < after:
            raise UnknownWorld(f"the world {connection.world} was deleted; start the agent again")
        return list(page["notices"])

    async def _supervise(self) -> None:
        try:
            grace = await asyncio.wrap_future(self._stop)
            await self._cancel(self._loops)
            if self._runs:
                await asyncio.wait(self._runs, timeout=grace)
        finally:
            self.stop(0)
            try:
                await self._cancel(self._loops | self._runs)
            finally:
                self.finished.set_result(self._error)

    async def _cancel(self, tasks: "set[asyncio.Task[Any]]") -> None:
        self._ending = True
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=5)
