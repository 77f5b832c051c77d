"""Makes a Python function a member of a crew: JSON in on stdin, its value out on stdout.

End a script with `member(function)`, or run `python -m mwa.crew script.py:function`,
which also keeps what the script prints while it loads off stdout.
"""

import asyncio
import json
import os
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

from .calls import call_user
from .values import plain


def member(function: Callable[..., Any]) -> None:
    """Calls `function(inputs)`, async or plain. An exception ends the process with status 1."""
    _answer(function, _take_stdout())


def _take_stdout() -> TextIO:
    """Points stdout at stderr for good, for child processes and exit hooks too.

    Not flushed first, so that earlier prints that are still in the buffer go to stderr as well.
    """
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return answer


def _answer(function: Callable[..., Any], answer: TextIO) -> None:
    try:
        inputs = json.loads(sys.stdin.buffer.read())
    except ValueError as error:
        sys.exit(f"a crew member expects a JSON object on stdin: {error}")
    with answer:
        print(json.dumps(plain(asyncio.run(call_user(function, inputs)))), file=answer)


def _main() -> None:
    script, _, name = sys.argv[-1].rpartition(":")
    if len(sys.argv) != 2 or not script:
        sys.exit("usage: python -m mwa.crew SCRIPT.py:FUNCTION")
    answer = _take_stdout()
    sys.path.insert(0, str(Path(script).parent))
    function = runpy.run_path(script).get(name)
    if not callable(function):
        sys.exit(f"{script} has no function {name}")
    _answer(function, answer)


if __name__ == "__main__":
    _main()
