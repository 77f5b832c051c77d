"""Node names, and the little that the SDK needs to know of a harness map."""

import unicodedata
from collections import defaultdict
from typing import Any


def normal(node: str) -> str:
    """The name as the server spells it."""
    return unicodedata.normalize("NFC", node)


def split(node: str) -> tuple[str, str | None]:
    """`review[a.py]` gives `("review", "a.py")`; a plain node has no key."""
    base, bracket, rest = node.partition("[")
    return (base, rest[:-1]) if base and bracket and rest.endswith("]") else (node, None)


def covers(name: str, node: str) -> bool:
    """Whether `name` is the node or its family."""
    return name in (node, split(node)[0])


class Shape:
    """Which nodes a map declares, and their parents. A family goes by its bare name."""

    def __init__(self, harness_map: dict[str, Any]) -> None:
        declared = {normal(name): node for name, node in harness_map["nodes"].items()}
        self.names = [split(name)[0] for name in declared]
        self._families = {split(name)[0]: name for name in declared if split(name)[1] is not None}
        self._parents: dict[str, list[str]] = defaultdict(list)
        for name, node in declared.items():
            for child in node.get("affects") or []:
                self._parents[split(normal(child))[0]].append(split(name)[0])

    def is_family(self, name: str) -> bool:
        return name in self._families

    def bare(self, name: str) -> str:
        """`review[path]`, where the map declares it so, means the family `review`."""
        base = split(name)[0]
        return base if self._families.get(base) == name else name

    def parents(self, node: str) -> list[str]:
        base, key = split(node)
        return [
            f"{parent}[{key}]" if key is not None and self.is_family(parent) else parent
            for parent in self._parents.get(base, [])
        ]
