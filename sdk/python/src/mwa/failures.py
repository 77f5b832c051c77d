"""What an error from the user's code means: whether it may pass, and how to tell a person."""

import asyncio
import contextlib
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any

from .errors import MwaError, Unavailable

_REASON_BYTES = 8000
_SUMMARY_BYTES = 1000
_CAUSES = 10
_OWN_FRAME = f'  File "{Path(__file__).parent}'

_LOST_CONNECTION = {
    "ConnectionError",  # Python, requests
    "gaierror",
    "IncompleteRead",
    "NetworkError",  # httpx
    "RemoteProtocolError",
    "ChunkedEncodingError",  # requests
    "ClientConnectionError",  # aiohttp
    "ClientPayloadError",
    "APIConnectionError",  # openai, anthropic
}
"""By the names of their classes, so that no client has to be installed."""


@dataclass(frozen=True)
class Transient:
    """A 429, a 5xx, a timeout or a lost connection."""

    is_throttled: bool = False
    """The service asked for fewer requests."""
    retry_after_s: float | None = None


def transient(error: BaseException) -> Transient | None:
    """None for an error that would only happen again."""
    causes = list(_causes(error))
    if any(type(cause).__name__ == "SSLCertVerificationError" for cause in causes):
        return None
    for cause in causes:
        if isinstance(cause, Unavailable):
            return Transient(cause.code == "busy", cause.retry_after or None)
        if status := _status(cause):
            if status not in (408, 429) and status < 500:
                return None
            after_s = _retry_after_s(cause)
            return Transient(status == 429 or after_s is not None, after_s)
        names = {kind.__name__ for kind in type(cause).__mro__}
        if names & _LOST_CONNECTION or any("Timeout" in name for name in names):
            return Transient()
    return None


def _causes(error: Any) -> Iterator[BaseException]:
    for _ in range(_CAUSES):
        if not isinstance(error, BaseException) or isinstance(error, asyncio.CancelledError):
            return
        yield error
        group = _field(error, "exceptions")
        # The SDK hides a cause only because its text may hold a key.
        is_hidden = error.__suppress_context__ and not isinstance(error, MwaError)
        if isinstance(group, tuple) and group:
            error = group[0]
        else:
            error = error.__cause__ or (None if is_hidden else error.__context__)


def _field(holder: Any, *path: str) -> Any:
    """Another library's attribute may be missing, deprecated, or a property that raises."""
    try:
        for name in path:
            holder = holder[name] if isinstance(holder, dict) else getattr(holder, name)
    except Exception:
        return None
    return holder


def _status(error: BaseException) -> int | None:
    for path in (
        ["status_code"],
        ["status"],
        ["response", "status_code"],
        ["response", "status"],
        ["response", "ResponseMetadata", "HTTPStatusCode"],
        ["code"],
    ):
        status = _field(error, *path)
        if isinstance(status, int) and 400 <= status < 600:
            return status
    return None


def _retry_after_s(error: BaseException) -> float | None:
    given = {"retry-after": _field(error, "retry_after")}
    for headers in (_field(error, "headers"), _field(error, "response", "headers")):
        with contextlib.suppress(AttributeError):
            given |= {str(name).lower(): text for name, text in headers.items()}
    for name, seconds in (
        ("retry-after-ms", lambda text: float(text) / 1000),
        ("retry-after", float),
        ("retry-after", lambda text: parsedate_to_datetime(text).timestamp() - time.time()),
    ):
        with contextlib.suppress(KeyError, TypeError, ValueError, AttributeError):
            return max(0.0, float(seconds(given[name])))
    return None


def summary(error: BaseException) -> str:
    """The error in one line."""
    text = " ".join("".join(traceback.format_exception_only(error)).split())
    return _clip(text, _SUMMARY_BYTES, " ... ")


def describe(error: BaseException) -> str:
    """The summary, then the traceback, as a reason that the server accepts."""
    for frames in (50, 12, 4, 1):
        parts = traceback.format_exception(error, limit=-frames)
        trace = "".join(_clip(part, 2000) for part in parts if not part.startswith(_OWN_FRAME))
        text = f"{summary(error)}\n{trace.rstrip()}"
        if len(text.encode()) <= _REASON_BYTES:
            break
    return _clip(text, _REASON_BYTES)


def _clip(text: str, most_bytes: int, gap: str = "\n...\n") -> str:
    data = text.encode(errors="replace")
    if len(data) > most_bytes:
        half = (most_bytes - len(gap)) // 2
        data = data[:half] + gap.encode() + data[-half:]
    return data.decode(errors="ignore")
