"""Finds the task's text in the files below this folder, or in their names."""

import json
import os
import sys
from itertools import islice
from pathlib import Path


def files():
    for folder, folders, names in os.walk("."):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(folder, name) for name in sorted(names) if Path(folder, name).is_file())


def in_names(word):
    return (str(path) for path in files() if word in path.name.lower())


def in_text(word):
    small = (path for path in files() if path.stat().st_size < 1_000_000)
    return (str(path) for path in small if word in path.read_text(errors="replace").lower())


task = json.load(sys.stdin)["task"]
search = {"names": in_names, "text": in_text}[sys.argv[1]]
print(json.dumps(list(islice(search(task.lower()), 100))))
