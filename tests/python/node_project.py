"""A pytest fixture: a Node project outside the checkout, with the SDK from its tarball."""

import shutil
import subprocess

import pytest
from servers import ROOT


@pytest.fixture(scope="session")
def node_project(tmp_path_factory):
    """A copy of the example `code_team`, which also brings tsc."""
    folder = tmp_path_factory.mktemp("node") / "code_team"
    left_out = shutil.ignore_patterns("node_modules", "dist")
    shutil.copytree(ROOT / "examples/code_team", folder, ignore=left_out)
    pack = [ROOT / "scripts/node", "npm", "pack", "--silent", "--pack-destination", folder]
    tarball = subprocess.check_output(pack, cwd=ROOT / "sdk/typescript", text=True).strip()
    install = ["npm", "install", "--prefer-offline", "--no-audit", "--no-fund", f"./{tarball}"]
    subprocess.run(install, cwd=folder, check=True)
    return folder
