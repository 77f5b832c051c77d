"""The SDK's exceptions. A write that loses a conflict is no error: its receipt says so."""

from collections.abc import Sequence

from .models import Claim, Waiting


class MwaError(Exception):
    """`code` is stable, `detail` names the cause and the fix, and `items` lists particulars."""

    code = "error"

    def __init__(self, detail: str, code: str | None = None, items: Sequence[str] = ()) -> None:
        super().__init__("\n  ".join([detail, *items]))
        self.detail = detail
        self.code = code or self.code
        self.items = list(items)


class SetupError(MwaError):
    """The server, the token, the world or the map cannot be worked out."""

    code = "setup"


class InvalidRequest(MwaError, ValueError):
    code = "invalid_request"


class InvalidMap(InvalidRequest):
    code = "invalid_map"


class SchemaViolation(InvalidRequest):
    code = "schema_violation"


class TooLarge(InvalidRequest):
    code = "too_large"


class NotFound(MwaError):
    code = "not_found"


class UnknownWorld(NotFound):
    code = "unknown_world"


class UnknownNode(NotFound):
    code = "unknown_node"


class Unauthorized(MwaError):
    code = "unauthorized"


class Forbidden(MwaError):
    code = "forbidden"


class MapDiffers(MwaError):
    """The world exists with another map. `items` holds the difference."""

    code = "map_differs"


class ClaimLost(MwaError):
    code = "claim_lost"


class Unavailable(MwaError):
    """No answer came in time. A write may or may not have been stored."""

    code = "unavailable"
    retry_after: float = 0
    """The seconds that the server asked to be left alone for."""


class ClaimHeld(MwaError):
    """Somebody else has the claim."""

    code = "claim_held"

    def __init__(self, holder: Claim) -> None:
        what = holder.node or holder.skill
        super().__init__(f"{holder.agent} holds {what} until {holder.expires_at.isoformat()}")
        self.holder = holder


class NotSettled(MwaError):
    """The time ran out, or the world is `stuck`: something has failed, and nothing can move."""

    code = "not_settled"

    def __init__(self, waiting: list[Waiting], stuck: bool = False) -> None:
        causes = [f"{entry.node}: {entry.detail}" for entry in waiting[:10]]
        # Members of a family tend to fail alike, so the first traceback has to do.
        traces = [entry.error for entry in waiting if entry.error and "\n" in entry.error]
        causes += [trace.partition("\n")[2] for trace in traces[:1]]
        detail = "the world is stuck" if stuck else "the world has not settled"
        super().__init__(detail, items=causes)
        self.waiting = waiting
        self.stuck = stuck


_BY_CODE: dict[str, type[MwaError]] = {
    **dict.fromkeys(["invalid_json", "invalid_name", "future_time", "id_reused"], InvalidRequest),
    **dict.fromkeys(["unknown_revision", "unknown_conflict"], NotFound),
    "busy": Unavailable,
    **{
        kind.code: kind
        for kind in (
            *(InvalidRequest, InvalidMap, SchemaViolation, TooLarge),
            *(NotFound, UnknownWorld, UnknownNode),
            *(Unauthorized, Forbidden, MapDiffers, ClaimLost, Unavailable),
        )
    },
}


def from_problem(code: str, detail: str, items: Sequence[str]) -> MwaError:
    return _BY_CODE.get(code, MwaError)(detail, code, items)
