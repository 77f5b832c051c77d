"""Schemathesis holds the server to its OpenAPI document, with requests generated from it."""

import subprocess
from pathlib import Path


def test_the_server_keeps_to_its_document(graph_server, tmp_path):
    (tmp_path / "schemathesis.toml").write_text('headers = { Authorization = "Bearer ${TOKEN}" }')
    environment = {
        **graph_server.environment,
        "SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("openapi_hooks.py")),
        "TOKEN": graph_server.token,
        "WORLD": graph_server.create_world(),
    }
    command = ["schemathesis", "run", f"{graph_server.url}/openapi.json"]
    command += ["--seed=1", "--max-examples=3", "--phases=coverage,fuzzing", "--no-shrink"]
    command += ["--suppress-health-check=all", "--request-timeout=60"]
    # A schema cannot say that a cursor must be one that the server gave, for example.
    command += ["--exclude-checks=positive_data_acceptance"]
    subprocess.run(command, env=environment, cwd=tmp_path, check=True)
