"""What the server answers. Fields read as `receipt.status` or as `receipt["status"]`."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from .nodes import split

Status = Literal["applied", "agreed", "rejected", "contested", "escalated_to_human"]


class Record(BaseModel):
    # Fields that a newer server adds stay readable.
    model_config = ConfigDict(extra="allow", defer_build=True)

    def __getitem__(self, field: str) -> Any:
        return dict(self)[field]

    def __contains__(self, field: str) -> bool:
        return field in dict(self)

    def get(self, field: str, default: Any = None) -> Any:
        return dict(self).get(field, default)


class Fact(Record):
    value: Any
    revision: int
    agent: str
    confidence: float
    reason: str | None
    supporters: list[str]
    inputs: dict[str, int]
    assumed: list[str] = []
    """The inputs that its author did not read: parents, as they were at the write."""
    missing: list[str] = []
    """The failed members without which a `partial` node was made."""
    belongs_to: list[str] = []
    """The nodes whose runs wrote it beside their own."""
    stale: bool
    stale_path: list[str] = []
    contested: bool
    valid_from: datetime
    valid_to: datetime | None


class Score(Record):
    revision: int
    score: float
    probability: float
    criteria: dict[str, float]


class Resolution(Record):
    decision: Literal["apply_proposed", "keep_existing", "escalate"]
    reason: str
    rule_applied: str
    confidence: float
    scoring: list[Score]


class Outcome(Record):
    status: Status
    revision: int

    @property
    def ok(self) -> bool:
        """Whether it was applied or agreed."""
        return self.status in ("applied", "agreed")


class Receipt(Outcome):
    """The outcome of a write or a retraction. `fact` is what now stands on the node."""

    node: str
    fact: Fact | None
    resolution: Resolution | None = None
    changed: list[str] = []
    conflict: int | None = None


class TransactionReceipt(Outcome):
    receipts: list[Receipt]


class Episode(Outcome):
    time: datetime
    agent: str
    action: Literal["write", "retraction"]
    value: Any
    removed: list[Any] | None = None
    """On a `merge` node: the items that it took out. `value` has those that it put in."""
    confidence: float
    reason: str | None
    resolution: Resolution | None = None


class Waiting(Record):
    """A node that keeps the world from settling, and who can act."""

    node: str
    cause: str
    detail: str
    agents: list[str]
    conflict: int | None = None
    error: str | None = None
    """All that the producer said of its failure, such as a traceback."""


class WorldView(Record):
    revision: int
    settled: bool
    stuck: bool = False
    waiting: list[Waiting]
    facts: dict[str, Fact]

    @property
    def values(self) -> dict[str, Any]:
        return {node: fact.value for node, fact in self.facts.items()}


class WorldUpdate(Record):
    """A change. `seq` is 0 for a fact that already stood when the handler started."""

    type: Literal["world_update"] = "world_update"
    seq: int
    revision: int
    node: str
    value: Any
    fact_revision: int
    retracted: bool = False
    agent: str
    reason: str | None
    affected_nodes: list[str]


class InputChange(Record):
    node: str
    retracted: bool
    agent: str | None
    reason: str | None


class Redo(Record):
    """The node to produce, and what changed since its fact was made."""

    node: str
    inputs: dict[str, Any]
    changed: list[InputChange]
    based_on: dict[str, int]
    omitted: list[str] = []
    missing: list[str] = []
    """For a `partial` node: the members that have failed, and are left out of `inputs`."""

    @property
    def key(self) -> str | None:
        """Which member of a family it is: `a.py` for `review[a.py]`."""
        return split(self.node)[1]


class ConflictLost(Record):
    type: Literal["conflict_lost"]
    seq: int
    revision: int
    node: str
    conflict: int | None
    winner_node: str
    winner_revision: int
    winner_value: Any
    reason: str
    rule_applied: str
    winner_score: float | None
    loser_score: float | None
    update_plan: list[list[str]]


class Claim(Record):
    token: int
    agent: str
    node: str | None = None
    skill: str | None = None
    expires_at: datetime


class Rival(Record):
    revision: int
    node: str
    agent: str
    value: Any
    confidence: float
    reason: str | None
    supporters: list[str]
    standing: bool
    stale: bool


class Conflict(Record):
    id: int
    node: str
    status: Literal["open", "escalated", "resolved", "void"]
    opened_at: datetime
    rivals: list[Rival]
    leader: int | None
    resolution: Resolution | None


class Case(Record):
    """A conflict that the rules could not decide. The rivals come best score first."""

    conflict: int
    seen: int
    node: str
    description: str
    guidance: list[str]
    constraints: list[str]
    rivals: list[Rival]
    scoring: list[Score]
    context: dict[str, Any]
    threshold: float


class CausalStep(Record):
    node: str
    fact: Fact
    standing: bool
    verdict: Resolution | None


class Why(Record):
    """A node's fact, then the facts that it rests on, nearest first."""

    node: str
    steps: list[CausalStep]
    truncated: bool = False


class Impact(Record):
    """What a change to a node would touch. `stale` comes in the batches of the redos."""

    node: str
    stale: list[list[str]]
    downstream: list[str]
    watchers: list[str]
    producers: list[str]


class MapView(Record):
    map: dict[str, Any]
    revision: int


class MapChange(Record):
    applied: bool
    revision: int
    difference: list[str]
    stale: list[str]
    closed: list[str]
    violations: list[str]


class Context(Record):
    """What bears on a node or a question."""

    revision: int
    focus: list[str]
    nodes: list[dict[str, Any]]
    constraints: list[str]
    conflicts: list[dict[str, Any]]
    based_on: dict[str, int]
    truncated: bool = False
