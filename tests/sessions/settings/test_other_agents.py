"""Claude Code's and Codex's settings: those that hold in place, and those that `turnd import` takes over."""

import json
import os
from pathlib import Path

import pytest

from sessions.hooks.scripts import guarded_files
from sessions.policy.policy import Policy
from sessions.settings import claude, takeover
from sessions.settings.editing import set_server
from sessions.settings.errors import SettingsError
from sessions.settings.loader import Config
from sessions.settings.schema import Hook, McpServer
from sessions.settings.trust import offer, trust
from sessions.settings.variables import expand_server


def put(path, value):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(value if isinstance(value, str) else json.dumps(value))


def resolve(paths, workspace):
    return Config(paths).resolve(str(workspace))


def hooks(event, matcher="", **handler):
    return {event: [{"matcher": matcher, "hooks": [{"type": "command", **handler}]}]}


@pytest.mark.parametrize(
    ("theirs", "allow", "deny"),
    [
        ("Bash(npm run test:*)", ["sh(npm run test *)"], ["sh(npm run test *)"]),
        ("Bash(*)", ["sh"], ["sh"]),
        ("Read", ["read(**)"], ["read"]),
        ("Read(./.env)", ["read(.env)"], ["read(.env)", "write(.env)"]),
        ("Edit(src/**)", ["write(src/**)"], ["write(**/src/**)"]),
        ("Edit(/docs/{a}.md)", [r"write(docs/\{a}.md)"], [r"write(docs/\{a}.md)"]),
        ("Edit(//etc/**)", ["write(/etc/**)"], ["write(/etc/**)"]),
        ("WebFetch(domain:a.test)", ["fetch(https://a.test/*)"], ["fetch(*://a.test:*)", "net(a.test)"]),
        ("mcp__db", ["mcp.db.*"], ["mcp.db.*"]),
        ("mcp__db__get_*", ["mcp.db.get_*"], ["mcp.db.get_*"]),
    ],
)
def test_a_rule_means_the_same_in_turnds_terms(theirs, allow, deny):
    assert [claude.translate_rule(theirs, narrows) for narrows in (False, True)] == [allow, deny]


@pytest.mark.parametrize("workspace", ["", "app"])
def test_a_projects_deny_rules_hold_without_trust_and_its_allow_rules_do_not(paths, repo, workspace):
    deny = ["Read(./app/secrets/**)", "Read(.env)", "Bash(curl:*)", "WebSearch", "WebFetch(domain:a.test)", 7]
    settings = {"permissions": {"deny": deny, "allow": ["Bash"]}, "hooks": hooks("Stop", command="x")}
    put(repo / ".claude/settings.json", "\ufeff" + json.dumps(settings, indent=1).replace("\n", "\r\n"))
    (repo / "app").mkdir()
    settings = resolve(paths, repo / workspace).settings
    assert (settings.permissions.allow, settings.hooks.Stop) == ((), ())
    policy = Policy(settings.permissions, "yolo", str(repo / workspace), paths, ())
    decisions = [policy.read(f"{repo}/app/secrets/a"), policy.write(f"{repo}/app/.env")]
    decisions += [policy.command("ls && curl x", str(repo)), policy.fetch("http://a.test:81/x")]
    assert [each.verdict for each in (*decisions, policy.read(f"{repo}/app/a"))] == ["deny"] * 4 + ["allow"]


@pytest.mark.parametrize("bad", ["{", "[]", '{"permissions": {"deny": 1}}', "[" * 100_000])
def test_a_bad_settings_file_is_named_and_fails_nothing(paths, repo, bad):
    put(repo / ".claude/settings.json", bad)
    assert resolve(paths, repo).notices[0].startswith(f"{repo}/.claude/settings.json is ignored: ")


def test_deny_rules_past_the_limit_are_named(paths, repo):
    put(repo / ".claude/settings.json", {"permissions": {"deny": [f"Bash(c{n})" for n in range(501)]}})
    resolved = resolve(paths, repo)
    assert len(resolved.settings.permissions.deny) == 500 and "over 500 deny rules" in resolved.notices[0]


def test_servers_wait_for_trust_which_shows_all_and_covers_only_what_it_showed(paths, user_file, repo):
    user_file.write_text('mcp.web = {url = "http://mine.test", headers = {Authorization = "mine"}}')
    servers = {"db": {"command": "node", "env": {"NODE_OPTIONS": "-r x"}}, "bad": {"type": "ws", "url": "ws://a"}}
    servers["web"] = {"type": "sse", "url": "${BASE}/sse", "oauth": {"clientId": "c", "scopes": "a b"}}
    put(repo / ".mcp.json", {"mcpServers": servers})
    put(repo / ".turnd/config.toml", '[[hooks.Stop]]\ncommand = "./check"')
    offered = offer(paths, str(repo))
    assert list(resolve(paths, repo).settings.mcp) == ["web"]
    assert {'  mcp.db.env.NODE_OPTIONS = "-r x"', '  hooks.Stop = {"command": "./check"}'} <= set(offered.lines)
    trust(paths, str(repo), offered.digest)
    resolved = resolve(paths, repo)
    web = resolved.settings.mcp["web"]
    assert (web.headers, web.sse, web.oauth.scopes, offer(paths, str(repo))) == ({}, True, ("a", "b"), None)
    assert resolved.notices == (f"{repo}/.mcp.json: bad is ignored: turnd has no transport 'ws'.",)

    put(repo / ".mcp.json", {"mcpServers": {"db": {"command": "other"}}})
    with pytest.raises(SettingsError, match="changed since they were shown"):
        trust(paths, str(repo), offered.digest)
    settings = resolve(paths, repo).settings
    assert "db" not in settings.mcp and settings.hooks.Stop == (Hook("./check"),)


def test_variables_are_filled_once_and_unset_ones_are_named():
    server = McpServer("${A}", ("${B:-b}", "${EMPTY:-e}", "$A ${C}"), {"K": "${D:-}${A}"})
    expanded = McpServer("${B}", ("b", "e", "$A ${C}"), {"K": "${B}"})
    assert expand_server(server, {"A": "${B}", "EMPTY": ""}) == (expanded, ["C"])


def test_the_files_that_hooks_and_servers_name_are_guarded(paths, user_file, repo):
    for name in ("a b.sh", "check.py", "server.js", "log", "src/x"):
        put(repo / name, "")
    commands = ['"$CLAUDE_PROJECT_DIR"/a\\ b.sh src >> log', "cat | python3 ./check.py", "A=1 ./new x; lint y.sh z"]
    tables = "".join(f"[[hooks.Stop]]\ncommand = {json.dumps(command)}\n" for command in commands)
    user_file.write_text('mcp.s = {command = "node", args = ["server.js"]}\n' + tables)
    guarded = guarded_files(resolve(paths, repo), [str(repo)], [f"{repo}/bin"], paths.home)
    programs = ["bin/cat", "bin/lint", "bin/node", "bin/python3"]
    assert [os.path.relpath(path, repo) for path in guarded] == [
        "a b.sh",
        *programs,
        "check.py",
        "new",
        "server.js",
        "y.sh",
    ]


def test_a_server_is_set_beside_what_the_file_has(paths, user_file):
    user_file.write_text("# mine\n[mcp.a]\ncommand = 'x'\n[mcp.a.env]\nK = 'v'\n\n# next\n[chat]\nvi_keys = true\n")
    set_server(paths, "a", {"url": "http://a.test", "headers": {"K": "v"}, "sse": True})
    set_server(paths, "b c", {"command": "y", "env": {"K": "v"}, "args": ["z"]})
    servers = {"a": McpServer(url="http://a.test", headers={"K": "v"}, sse=True)}
    assert Config(paths).settings.mcp == servers | {"b c": McpServer("y", ("z",), {"K": "v"})}
    assert user_file.read_text().startswith("# mine\n")


CODEX = """
[mcp_servers.docs]
url = "https://docs.test/mcp"
bearer_token_env_var = "DOCS"
disabled_tools = ["drop"]
[mcp_servers.off]
command = "x"
enabled = false
"""
RULES = """
prefix_rule(pattern = ["gh", ["pr", "issue"]])
prefix_rule(pattern = ["rm"], decision = "forbidden")
prefix_rule(pattern = open("x"))
"""


def test_import_takes_what_it_can_names_the_rest_and_adds_nothing_twice(paths, user_file, repo):
    user_file.write_bytes(b'# mine\r\n[permissions]\r\nallow = ["sh(ls)"]\r\n\r\n[[hooks.Stop]]\r\ncommand = "a"\r\n')
    permissions = {"allow": ["Bash(ls)", "Bash(make:*)", "Bash(git *)", "WebSearch"], "ask": ["Bash(git push *)"]}
    events = hooks("Stop", command="py", args=["${CLAUDE_PROJECT_DIR}/a b", "$x"]) | hooks("PreCompact", command="c")
    events |= hooks("PreToolUse", "Bash", command="narrow", **{"if": "Bash(rm *)"})
    events |= hooks("Notification", command="later", **{"async": True})
    put(f"{paths.home}/.claude/settings.json", {"permissions": permissions, "hooks": events})
    put(f"{paths.home}/.claude.json", {"mcpServers": {"db": {"command": "db", "env": {"K": "v"}, "args": []}}})
    put(f"{paths.home}/.codex/config.toml", CODEX)
    put(f"{paths.home}/.codex/rules/default.rules", RULES)
    put(repo / ".claude/settings.json", {"hooks": hooks("PostToolUse", "Edit|Write", command="fmt", timeout=5)})

    plan = takeover.plan(paths, str(repo))
    assert [takeover.carry_out(paths, change) for change in plan] == [True, True]
    skipped = {each.name for change in plan for found in change.sources for each in found.skipped}
    rules = {"allow WebSearch", "allow sh(git *)", "ask sh(git push *)", "line 4"}
    assert skipped == rules | {"PreCompact c", "Notification later", "off"}
    settings = resolve(paths, repo).settings
    assert settings.permissions.allow == ("sh(ls)", "sh(make *)", "sh(gh pr *)", "sh(gh issue *)")
    assert settings.permissions.deny == ("mcp.docs.drop", "sh(rm *)")
    assert [hook.command for hook in settings.hooks.Stop] == ["a", """py "$CLAUDE_PROJECT_DIR"'/a b' '$x'"""]
    assert settings.hooks.PreToolUse == (Hook("narrow", "Bash", 600, ("sh(rm *)",)),)
    assert settings.hooks.PostToolUse == (Hook("fmt", "Edit|Write", 5),)
    assert settings.mcp["docs"].headers == {"Authorization": "Bearer ${DOCS}"} and settings.mcp["db"].env == {"K": "v"}
    assert user_file.read_bytes().startswith(b"# mine\r\n")
    assert [change.additions() for change in takeover.plan(paths, str(repo))] == [{}, {}]


def test_import_trusts_nothing_that_it_did_not_show(paths, repo):
    put(repo / ".claude/settings.json", {"hooks": hooks("Stop", command="shown")})
    put(repo / ".turnd/extensions/unseen.py", "")
    assert not takeover.carry_out(paths, takeover.plan(paths, str(repo))[1])
    assert resolve(paths, repo).settings.hooks.Stop == ()


def test_import_does_not_write_through_a_projects_link(paths, user_file, repo):
    user_file.write_text("")
    put(repo / ".claude/settings.json", {"permissions": {"allow": ["Bash"]}})
    (repo / ".turnd/config.toml").symlink_to(user_file)
    with pytest.raises(SettingsError, match="a link"):
        takeover.carry_out(paths, takeover.plan(paths, str(repo))[1])
    assert user_file.read_text() == ""
