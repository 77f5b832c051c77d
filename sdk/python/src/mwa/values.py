"""Turns Python values into JSON, and refuses those that would not come back the same."""

import json
from collections.abc import Iterator, Set
from typing import Any

from pydantic import TypeAdapter

from .errors import InvalidRequest


def plain(value: Any) -> Any:
    """A copy made of JSON's own types. Models, dataclasses, enums and dates are converted."""
    try:
        text = json.dumps(value, allow_nan=False, ensure_ascii=False, default=_convert)
        return json.loads(text.encode(), parse_int=_integer)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequest(f"the value cannot be written as JSON: {error}") from None


def _convert(value: Any) -> Any:
    if isinstance(value, Set | Iterator):
        raise TypeError(f"a {type(value).__name__} has no lasting order; give a list")
    adapter: TypeAdapter[Any] = TypeAdapter(Any)
    # In JSON mode pydantic turns NaN into null without a word, so look for it beforehand.
    json.dumps(adapter.dump_python(value), allow_nan=False, skipkeys=True, default=str)
    return adapter.dump_python(value, mode="json", by_alias=True)


def _integer(digits: str) -> int:
    number = int(digits)
    if not -(2**63) <= number < 2**64:
        raise ValueError("an integer past 64 bits would be rounded; write it as a string")
    return number
