"""`mwa setup` and `mwa doctor`, on files as people have them. tests/hosts runs the real hosts."""

import json
import shutil
import stat
import subprocess
import tomllib
from pathlib import Path

import pytest
from servers import MWA

HOSTS = ["claude", "codex", "cursor", "gemini", "openclaw", "opencode", "vscode"]
USERS_FILES = {
    "app/.mcp.json": '{"mcpServers": {"db": {"command": "db"}}}',
    "app/.claude/settings.json": """{
\t"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "lint"}]}]},
\t"permissions": {}
}
""",
    "app/.codex/config.toml": """# Ours.
model = "m"  # Cheap.

[mcp_servers.db]
command = "db"

[[hooks.PreToolUse]]
hooks = [{ type = "command", command = "lint" }]

[features]
apps = false
# The end.
""",
    "app/.cursor/hooks.json": '{"version": 1, "hooks": {"stop": [{"command": "lint"}]}}\n',
    "app/.gemini/settings.json": '{\n    // Dark.\n    "ui": {"theme": "x"} /* Really. */\n}\n',
    "app/opencode.jsonc": '{\n  "model": "m", // Cheap.\n  "mcp": {},\n}\n',
    "app/AGENTS.md": "# Rules\n\nBe brief.",
    "home/.openclaw/openclaw.json": """// JSON5.
{
  gateway: { port: 0x10, auth: { token: 'secret' }, },
  plugins: { allow: ['other'], load: { paths: ['/other'] } },
}
""",
}
SAVED_AS = {
    "plain": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "empty": lambda text: "",
}


class Machine:
    """A home, and a repository with a world's name but no server, on a PATH without hosts."""

    def __init__(self, folder):
        self.folder, self.app, self.home = folder, folder / "app", folder / "home"
        for made in (self.app, self.home, folder / "bin"):
            made.mkdir()
        (folder / "bin/mwa").symlink_to(Path(MWA).resolve())
        (folder / "bin/git").symlink_to(shutil.which("git"))
        self.environment = {
            "HOME": str(self.home),
            "PATH": str(folder / "bin"),
            "MWA_DATA": str(folder / "data"),
            "MWA_AUTOSTART": "0",
            "MWA_HOOK_WAIT_MS": "60000",
        }
        self.run("git", "init", "--quiet")
        self.save({"app/mwa.toml": 'world = "app"\n'})

    def run(self, *command, code=0, cwd=None, text=""):
        options = {"env": self.environment, "capture_output": True, "text": True, "input": text}
        done = subprocess.run(command, cwd=cwd or self.app, **options)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    def setup(self, *arguments, **options):
        return self.run("mwa", "setup", *arguments, **options)

    def save(self, files):
        for name, content in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(content.encode() if type(content) is str else content)

    def text(self, name):
        return (self.app / name).read_bytes().decode()

    def json(self, name):
        return json.loads(self.text(name))

    def files(self):
        """All that is in the repository and the home, with None for a folder."""
        paths = [*self.app.rglob("*"), *self.home.rglob("*")]
        return {
            str(path.relative_to(self.folder)): path.read_bytes() if path.is_file() else None
            for path in paths
            if ".git" not in path.parts
        }


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize("form", ["absent", *SAVED_AS])
def test_a_second_run_changes_nothing_and_remove_gives_every_byte_back(machine, form):
    if form != "absent":
        machine.save({name: SAVED_AS[form](text) for name, text in USERS_FILES.items()})
    before = machine.files()
    machine.setup(*HOSTS)
    after = machine.files()
    for name in USERS_FILES.keys() & after.keys():
        assert b"mwa" in after[name], name
        if form == "windows":
            assert after[name].startswith(b"\xef\xbb\xbf"), name
            assert b"\r" not in before[name] or b"\n" not in after[name].replace(b"\r\n", b"")
    assert machine.setup().count("nothing to change") == len(HOSTS)
    assert machine.files() == after
    machine.setup("--remove")
    assert machine.files() == before


def test_the_users_settings_and_comments_stay(machine):
    machine.save(USERS_FILES)
    machine.setup(*HOSTS)
    for name in ("AGENTS.md", ".codex/config.toml"):
        assert machine.text(name).startswith(USERS_FILES[f"app/{name}"])
    codex = tomllib.loads(machine.text(".codex/config.toml"))
    commands = [group["hooks"][0]["command"] for group in codex["hooks"]["PreToolUse"]]
    assert commands == ["lint", "mwa hook codex"]
    assert list(machine.json(".mcp.json")["mcpServers"]) == ["db", "mwa"]
    assert '\n\t"permissions": {}\n' in machine.text(".claude/settings.json")
    for words in ("    // Dark.\n", '"ui": {"theme": "x"}', "/* Really. */", '\n    "hooks": {'):
        assert words in machine.text(".gemini/settings.json")
    openclaw = machine.text("../home/.openclaw/openclaw.json")
    for words in ("// JSON5.", "port: 0x10", """['other', "mwa"]""", "'/other'"):
        assert words in openclaw
    assert not (machine.app / "opencode.json").exists()


@pytest.mark.parametrize("files", [{}, USERS_FILES], ids=["new", "existing"])
def test_remove_works_in_a_clone_that_has_no_copies(machine, files):
    machine.save(files)
    before = machine.files()
    machine.setup(*HOSTS)
    shutil.rmtree(machine.folder / "data")
    machine.setup("--remove")
    assert machine.files().keys() == before.keys()
    for name, original in files.items():
        text = (machine.folder / name).read_text()
        assert "mwa" not in text.lower(), name
        for words in ("db", "lint", "# The end.", "Cheap.", "Really.", "Be brief.", "'other'"):
            assert (words in text) == (words in original), name


def test_later_edits_survive_a_second_run_and_remove(machine):
    machine.setup("gemini")
    settings = machine.json(".gemini/settings.json") | {"ui": {"theme": "x"}}
    settings["mcpServers"]["mwa"] |= {"trust": False, "args": ["mcp", "--crew", "docs.toml"]}
    settings["hooks"]["AfterTool"][0]["hooks"].append({"command": "lint"})
    machine.save({"app/.gemini/settings.json": json.dumps(settings)})
    assert "nothing to change" in machine.setup("gemini")
    machine.setup("gemini", "--remove")
    hooks = {"AfterTool": [{"hooks": [{"command": "lint"}]}]}
    assert machine.json(".gemini/settings.json") == {"hooks": hooks, "ui": {"theme": "x"}}


def test_the_hook_of_the_old_manual_is_replaced(machine):
    handlers = [{"command": "mwa claim check"}, {"command": "lint && mwa claim check"}]
    old = json.dumps({"hooks": {"PreToolUse": [{"matcher": "Edit", "hooks": handlers}]}})
    machine.save({"app/.claude/settings.json": old})
    machine.setup("claude")
    theirs, ours = machine.json(".claude/settings.json")["hooks"]["PreToolUse"]
    assert theirs == {"matcher": "Edit", "hooks": handlers[1:]}
    assert "matcher" not in ours and ours["hooks"][0]["command"].endswith("mwa hook claude")
    machine.setup("--remove")
    assert machine.text(".claude/settings.json") == old


@pytest.mark.parametrize(
    "text",
    [
        'mcp_servers.db.command = "db"\nhooks.PreToolUse = [{ hooks = [{ command = "lint" }] }]\n',
        'mcp_servers = { db = { command = "db" } }\nhooks = {}',
        '[mcp_servers.db]\ncommand = "db"\n[mcp_servers.mwa]\ncommand = "/mwa"\nenv_vars = ["X"]\n',
    ],
)
def test_each_way_to_write_toml_is_edited(machine, text):
    machine.save({"app/.codex/config.toml": text})
    machine.setup("codex")
    settings = tomllib.loads(machine.text(".codex/config.toml"))
    assert settings["mcp_servers"]["db"] == {"command": "db"}
    assert settings["mcp_servers"]["mwa"]["command"] == "mwa"
    assert "MWA_TOKEN" in settings["mcp_servers"]["mwa"]["env_vars"]
    assert settings["hooks"]["PreToolUse"][-1]["hooks"][0]["command"] == "mwa hook codex"


@pytest.mark.parametrize(
    ("host", "name", "content", "cause"),
    [
        ("claude", ".claude/settings.json", '{\n"a": 1\n"b": 2}', "line 2"),
        ("claude", ".claude/settings.json", "[]", "must hold a JSON object"),
        ("claude", ".claude/settings.json", '{"hooks": []}', "hooks must be an object"),
        ("claude", ".mcp.json", '{"mcpServers": {"mwa": {"url": "x"}}}', "over HTTP"),
        ("claude", ".mcp.json", '{"mcpServers": {"mwa": {"command": "ssh"}}}', "be replaced"),
        ("claude", ".mcp.json", '{"mcpServers": {"mwa": {"command": "./mwa"}}}', "be replaced"),
        (
            "cursor",
            ".cursor/mcp.json",
            '{"mcpServers": {"mwa": {"command": "mwa", "args": ["mcp", "--token", "secret"]}}}',
            "be replaced",
        ),
        ("cursor", ".cursor/hooks.json", '{"hooks": {"preToolUse": {}}}', "must be a list"),
        ("codex", ".codex/config.toml", 'a = 1\nkey = "secret', "line 2"),
        ("gemini", ".gemini/settings.json", "{}".encode("utf-16"), "save it as UTF-8"),
        ("gemini", "GEMINI.md", "<!-- mwa setup: begin -->\nMine.", "mwa setup: end"),
        ("opencode", ".opencode/plugins/mwa.js", "// Mine.", "did not write it"),
    ],
)
def test_a_broken_file_is_named_and_its_host_is_left_alone(machine, host, name, content, cause):
    machine.save({f"app/{name}": content})
    before = machine.files()
    printed = machine.setup(host, code=2)
    assert f"cannot use {name}" in printed and cause in printed and "secret" not in printed
    assert machine.files() == before


def test_a_broken_file_does_not_stop_the_other_hosts(machine):
    machine.save({"app/.mcp.json": "{"})
    machine.setup("claude", "codex", code=2)
    assert "mwa hook codex" in machine.text(".codex/config.toml")


def test_links_and_permissions_stay(machine):
    machine.save({"home/dotfiles/gemini.json": "{}", "app/AGENTS.md": "Be brief.\n"})
    target = machine.home / "dotfiles/gemini.json"
    target.chmod(0o640)
    (machine.app / ".gemini").mkdir()
    links = {".gemini/settings.json": target, "GEMINI.md": "AGENTS.md"}
    for name, to in links.items():
        (machine.app / name).symlink_to(to)
    before = machine.files()
    assert "~/dotfiles/gemini.json" in machine.setup("gemini", "codex")
    assert machine.text("AGENTS.md").count("mwa setup: begin") == 1
    assert "mwa hook gemini" in target.read_text()
    assert stat.S_IMODE(target.stat().st_mode) == 0o640
    machine.setup("--remove")
    assert machine.files() == before
    assert all((machine.app / name).is_symlink() for name in links)


def test_a_shared_file_stays_until_its_last_host_goes(machine):
    before = machine.files()
    machine.setup("claude", "vscode", "codex")
    machine.setup("--remove", "vscode")
    assert "mwa" in machine.text(".mcp.json") and "mwa_claim" in machine.text("AGENTS.md")
    machine.setup("--remove", "claude", "codex")
    assert machine.files() == before


def test_a_new_agents_md_points_to_the_claude_md_that_it_hides(machine):
    machine.save({"app/CLAUDE.md": "Be brief.\n"})
    machine.setup("opencode")
    assert "Read CLAUDE.md" in machine.text("AGENTS.md")


def test_installed_hosts_are_found_and_their_approvals_named(machine):
    assert "name yours" in machine.setup(code=2)
    machine.save({"bin/codex": "", "home/.cursor/argv.json": "{}"})
    (machine.folder / "bin/codex").chmod(0o755)
    hosts = json.loads(machine.setup("--json"))["hosts"]
    assert list(hosts) == ["codex", "cursor"]
    assert "/hooks" in " ".join(hosts["codex"]["approvals"])
    assert "home folder" in machine.setup("codex", cwd=machine.home, code=2)
    assert "choose from" in machine.setup("emacs", code=2)


def test_a_token_is_passed_on_by_name_only(machine):
    machine.environment["MWA_TOKEN"] = "very-secret"
    machine.setup(*HOSTS)
    assert not any(b"very-secret" in (content or b"") for content in machine.files().values())
    for name in (".codex/config.toml", ".gemini/settings.json", "../home/.openclaw/openclaw.json"):
        assert "MWA_TOKEN" in machine.text(name)


def test_settings_that_are_in_the_way_are_named(machine):
    entry = {"command": "mwa", "args": ["mcp", "--agent", "me"], "env": {"MWA_TOKEN": "secret"}}
    machine.save({"app/.mcp.json": json.dumps({"mcpServers": {"mwa": entry}})})
    machine.save({"app/.claude/settings.local.json": '{"disableAllHooks": true}'})
    printed = machine.setup("claude")
    for words in ("own --agent", "own MWA_TOKEN", "disableAllHooks is true"):
        assert words in printed


def test_an_mwa_that_is_not_on_path_is_named_in_full(machine):
    (machine.folder / "bin/mwa").unlink()
    program = str(Path(MWA).resolve())
    assert "not the mwa on PATH" in machine.run(program, "setup", "opencode", "openclaw")
    for name in (".opencode/plugins/mwa.js", "../home/.openclaw/mwa-plugin/index.js"):
        assert json.dumps(program) in machine.text(name)
    assert machine.json("opencode.json")["mcp"]["mwa"]["command"] == [program, "mcp"]


def test_a_colleague_without_mwa_is_not_locked_out_of_copilot(machine):
    machine.setup("claude", "vscode")
    (machine.folder / "bin/mwa").unlink()
    (own,) = machine.json(".github/hooks/mwa.json")["hooks"]["PreToolUse"]
    (group,) = machine.json(".claude/settings.json")["hooks"]["PreToolUse"]
    for command in (own["bash"], group["hooks"][0]["command"]):
        assert machine.run("/bin/sh", "-c", command) == ""


def test_openclaw_moves_to_another_project_only_if_it_is_named(machine):
    machine.save({"other/mwa.toml": 'world = "other"\n'})
    other, settings = machine.folder / "other", machine.home / ".openclaw/openclaw.json"
    machine.setup("openclaw")
    assert f"serves {machine.app}" in machine.setup(cwd=other)
    machine.setup("--remove", "openclaw", cwd=other)
    assert str(machine.app) in settings.read_text()
    machine.setup("openclaw", cwd=other)
    assert str(other) in settings.read_text() and str(machine.app) not in settings.read_text()


def test_worktrees_and_subfolders_share_one_new_world(machine):
    (machine.app / "mwa.toml").unlink()
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    machine.run("git", *author, "commit", "--allow-empty", "-m", "Start")
    machine.run("git", "worktree", "add", "../branch")
    (machine.app / "src").mkdir()
    machine.setup("gemini", cwd=machine.app / "src")
    assert not any((machine.app / "src").iterdir())
    printed = machine.setup("codex", cwd=machine.folder / "branch")
    for name in ("mwa.toml", "harness.json"):
        assert machine.text(f"../branch/{name}") == machine.text(name)
    assert f"`mwa setup codex` in {machine.app}" in printed


def fire(machine, *events):
    for name in events:
        event = {"hook_event_name": name, "session_id": "s", "cwd": str(machine.app)}
        tool = {"tool_name": "Bash", "tool_input": {"command": "true"}}
        machine.run("mwa", "hook", "codex", text=json.dumps(event | tool))


def faults(machine):
    checks = json.loads(machine.run("mwa", "doctor", "--json", code=8))["checks"]
    return [" ".join([it["detail"], *it["remedies"]]) for it in checks if not it["ok"]]


@pytest.fixture
def served(machine, server):
    """Codex is set up, in a new world on a running server."""
    machine.environment |= {"MWA_URL": server.url, "MWA_TOKEN": server.connection["token"]}
    (machine.app / "mwa.toml").unlink()
    machine.setup("codex")
    return machine


def test_doctor_is_content_only_when_each_hook_has_fired(served):
    (fault,) = faults(served)
    assert "never fired here: SessionStart" in fault and "/hooks" in fault
    fire(served, "SessionStart", "UserPromptSubmit", "PostToolUse")
    (fault,) = faults(served)
    assert "never fired here: PreToolUse Trust" in fault
    fire(served, "PreToolUse")
    assert "as codex-" in served.run("mwa", "doctor")
    (served.app / "AGENTS.md").unlink()
    assert faults(served) == ["missing or out of date: AGENTS.md Run `mwa setup codex`."]


def test_doctor_checks_the_identity_and_the_world(served, server):
    world = tomllib.loads(served.text("mwa.toml"))["world"]
    fire(served, "SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse")
    agents = served.environment["MWA_TOKEN"]
    other = server.create_world()
    for request, words in [
        ({"world": world, "agent": "ann"}, "and not as ann"),
        ({"world": world, "read_only": True}, "may only read"),
        ({"world": other, "agent": "ann"}, f"is for the world {other}"),
    ]:
        served.environment["MWA_TOKEN"] = server.request("POST", "/v1/tokens", request)["token"]
        assert words in faults(served)[0]
    served.environment["MWA_TOKEN"] = "wrong"
    assert "mwa token create" in faults(served)[0]
    served.environment |= {"MWA_TOKEN": agents, "MWA_WORLD": other}
    assert "has no file[path]" in faults(served)[0]
    served.environment["MWA_WORLD"] = "missing"
    assert "mwa world create" in faults(served)[0]


def test_doctor_says_that_the_server_is_away_and_that_a_hook_failed_for_it(machine):
    assert "no assistant is set up here" in faults(machine)[1]
    machine.setup("codex")
    fire(machine, "PreToolUse")
    server, hook, _ = faults(machine)
    assert "mwa up" in server and "PreToolUse fired" in hook and "and failed" in hook
