"""The members of the review crew. MWA_NODE names the node to produce.

They only read: no code of the repository is run.
"""

import hashlib
import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

PATTERNS = {"all_files": "*", "python_files": "*.py", "shell_files": "*.sh", "json_files": "*.json"}
SUSPECTS = {
    "^(<{7}|>{7}) ": "a conflict marker",
    "^-----BEGIN [A-Z ]*PRIVATE KEY-----": "a private key",
}
LARGE_BYTES = 5_000_000
MOST_FAULTS = 200


def git(*arguments):
    command = ["git", "-c", "core.fsmonitor=false", *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE)
    # `git grep` exits with 1 when it finds nothing.
    if done.returncode > 1:
        sys.exit(done.returncode)
    return os.fsdecode(done.stdout)


def tracked(pattern):
    paths = map(Path, sorted(set(git("ls-files", "-z", "--", pattern).split("\0"))))
    return [path for path in paths if path.is_file() and not path.is_symlink()]


def survey(repository, pattern):
    os.chdir(Path(os.environ["MWA_CALLER_FOLDER"], repository))
    digest = hashlib.sha256()
    for path in tracked(pattern):
        digest.update(bytes(path) + b"\0" + hashlib.sha256(path.read_bytes()).digest())
    return {"folder": str(Path.cwd()), "pattern": pattern, "digest": digest.hexdigest()}


def hygiene(paths):
    for expression, what in SUSPECTS.items():
        for match in git("grep", "-zInoE", "--no-color", "-e", expression).split("\n")[:-1]:
            path, line, _ = match.split("\0")
            yield f"{path}:{line}: {what}"
    for path in paths:
        if (size := path.stat().st_size) > LARGE_BYTES:
            yield f"{path}: {size // 1_000_000} MB is large for a repository"


def python_faults(paths):
    for path in paths:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                compile(path.read_bytes(), str(path), "exec")
            except (SyntaxError, ValueError) as error:
                yield f"{path}:{getattr(error, 'lineno', 1)}: {error.args[0]}"
        yield from (f"{path}:{warning.lineno}: {warning.message}" for warning in caught)


def shell_faults(paths):
    for path in paths:
        done = subprocess.run(["bash", "-O", "extglob", "-n", "--", path], capture_output=True)
        yield from done.stderr.decode(errors="replace").splitlines()[:1]


def json_faults(paths):
    for path in paths:
        try:
            json.loads(path.read_bytes())
        except ValueError as error:
            yield f"{path}: {error}"


def produce(node, inputs):
    if node in PATTERNS:
        return survey(inputs["repository"], PATTERNS[node])
    (files,) = inputs.values()
    os.chdir(files["folder"])
    checkers = {each.__name__: each for each in (hygiene, python_faults, shell_faults, json_faults)}
    faults = list(checkers[node](tracked(files["pattern"])))
    if len(faults) > MOST_FAULTS:
        faults[MOST_FAULTS:] = [f"{node}: {len(faults) - MOST_FAULTS} more"]
    return faults


print(json.dumps(produce(os.environ["MWA_NODE"], json.load(sys.stdin))))
