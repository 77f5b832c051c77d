"""A Python function as a crew member."""

import json
import subprocess
import sys

import pytest

SCOUT = """
import os
from mwa.crew import member

async def scout(inputs):
    print("thinking")
    os.system("echo from a child")
    return [inputs["task"].upper()]

if __name__ == "__main__":
    member(scout)
"""


def run(tmp_path, arguments, stdin, script=SCOUT):
    (tmp_path / "scout.py").write_text(script)
    command = [sys.executable, *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8")


def test_only_the_value_reaches_stdout(tmp_path):
    done = run(tmp_path, ["scout.py"], '{"task": "việt"}')
    assert json.loads(done.stdout) == ["VIỆT"]
    assert "thinking" in done.stderr and "from a child" in done.stderr


def test_the_module_form_also_catches_prints_while_loading(tmp_path):
    script = "print('loading', flush=True)" + SCOUT
    done = run(tmp_path, ["-m", "mwa.crew", "scout.py:scout"], '{"task": "x"}', script)
    assert json.loads(done.stdout) == ["X"]


@pytest.mark.parametrize(("stdin", "cause"), [("{}", "KeyError"), ("", "JSON object on stdin")])
def test_a_failure_prints_no_value(tmp_path, stdin, cause):
    done = run(tmp_path, ["scout.py"], stdin)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr
