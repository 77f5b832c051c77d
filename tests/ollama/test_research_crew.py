"""The shipped research crew on a real Ollama. Its model is too small to be right, so only the
shape of its answers is checked."""

import json
import os
import subprocess

from servers import MWA


def test_each_prompt_member_answers_within_its_schema(server, tmp_path):
    here = {"cwd": tmp_path, "env": server.environment}
    subprocess.run([MWA, "crew", "init", "--from", "research"], check=True, **here)
    file = tmp_path / "crew.toml"
    url = os.environ["MWA_TEST_OLLAMA_URL"]
    model = f'"ollama/smollm2"\nbase_url = "{url}"\ntemperature = 0'
    file.write_text(file.read_text().replace('"ollama/llama3.2"', model))
    command = [MWA, "crew", "run", "crew.toml", "Why is ice slippery?", "--json"]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, **here).stdout)
    print(json.dumps(result, indent=2))
    nodes = [finding["node"] for finding in result["findings"]]
    assert nodes == ["hypotheses", "objections", "conclusion"]
    assert result["audit"]["passed"] and not result["degraded"]
