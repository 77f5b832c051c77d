"""Lends the TypeScript SDK's own tests a server, which one of them kills."""

import subprocess

from servers import ROOT


def test_the_typescript_sdk(private_server):
    serving = {"MWA_TEST_SERVE_PID": str(private_server.serving().pid)}
    subprocess.run(
        [ROOT / "scripts/node", "npm", "test"],
        cwd=ROOT / "sdk/typescript",
        env={**private_server.environment, **serving},
        check=True,
    )
