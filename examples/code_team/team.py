"""The Python half of the team: one agent follows a folder's files, one lints, one runs tests."""

import contextlib
import hashlib
import json
import subprocess
import sys
import time
from pathlib import Path

from mwa import WorldAgent

MAP = Path(__file__).with_name("map.json")
FOLDER = Path(sys.argv[1]).resolve(strict=True)
FAMILIES = {".py": "python", ".ts": "typescript"}

scanner = WorldAgent(name="scanner", harness_map=MAP)
linter = WorldAgent(name="linter", harness_map=MAP)
tester = WorldAgent(name="tester", harness_map=MAP)


def say(line):
    """In one piece, since the agents' threads print at the same time."""
    print(f"{line}\n", end="", flush=True)


def run(*arguments, accepted):
    """Any other exit status means that the tool itself failed, which the world then shows."""
    command = [sys.executable, "-B", "-m", *arguments]
    done = subprocess.run(command, cwd=FOLDER, capture_output=True, text=True, timeout=120)
    if done.returncode not in accepted:
        raise RuntimeError(done.stderr or done.stdout)
    return done.stdout


@linter.produces("lint")
def lint(inputs, redo):
    say(f"ruff {redo.key}")
    report = run(
        "ruff", "check", "--no-cache", "--output-format=json", "--", redo.key, accepted=[0, 1]
    )
    return [f"{redo.key}:{f['location']['row']}: {f['message']}" for f in json.loads(report)]


@tester.produces("tests")
def tests():
    say("pytest")
    report = run("pytest", "-q", "--tb=no", "-p", "no:cacheprovider", accepted=[0, 1, 2, 5])
    return [line for line in report.splitlines() if line.startswith(("FAILED", "ERROR"))]


@scanner.on_world_update("verdict")
def show(verdict):
    say(json.dumps(verdict))


def scan():
    return {
        f"{FAMILIES[path.suffix]}[{path.name}]": hashlib.sha256(path.read_bytes()).hexdigest()
        for path in FOLDER.iterdir()
        if path.suffix in FAMILIES
    }


with contextlib.suppress(KeyboardInterrupt), linter, tester, scanner:
    known = scanner.world.read_family("python") | scanner.world.read_family("typescript")
    while True:
        found = scan()
        changed = {node: digest for node, digest in found.items() if known.get(node) != digest}
        gone = dict.fromkeys(known.keys() - found.keys(), "the file was deleted")
        # One transaction, so that the tests run once for the whole change.
        if (changed or gone) and scanner.world.transact(changed, gone).ok:
            known = found
        time.sleep(0.5)
