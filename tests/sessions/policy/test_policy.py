import os

import pytest

from protocol.paths import Paths
from sessions.policy.policy import Policy
from sessions.policy.rules import check_rule
from sessions.settings.schema import Permissions

HOME = "/nowhere/home"
WORK = "/nowhere/home/work"
CONFIG = f"{HOME}/.config/turnd/config.toml"


def policy(mode="ask", allow=(), deny=(), workspace=WORK, grants=(), home=HOME):
    return Policy(Permissions(tuple(allow), tuple(deny)), mode, workspace, Paths({"HOME": home}), grants)


@pytest.mark.parametrize(
    ("mode", "verdicts"),
    [
        ("plan", "allow ask deny deny deny deny deny"),
        ("ask", "allow ask ask ask ask ask ask"),
        ("auto", "allow ask allow ask allow ask ask"),
        ("yolo", "allow allow allow allow allow allow allow"),
    ],
)
def test_what_each_mode_does_without_rules(mode, verdicts):
    p = policy(mode)
    decisions = [p.read(f"{WORK}/a"), p.read(f"{WORK}2/a"), p.write(f"{WORK}/a"), p.write(f"{WORK}2/a")]
    decisions += [p.command("make", WORK), p.fetch("https://example.com/"), p.call("mcp.a.b")]
    assert [decision.verdict for decision in decisions] == verdicts.split()


@pytest.mark.parametrize("mode", ["plan", "ask", "auto", "yolo"])
def test_deny_comes_first_in_every_mode(mode):
    everything = ["read", "write", "sh", "fetch", "*"]
    p = policy(mode, allow=everything, deny=everything)
    for decision in (p.read(WORK), p.write(WORK), p.command("make", WORK), p.fetch("http://a/"), p.call("f")):
        assert decision.verdict == "deny"
        assert "the rule" in decision.reason


def test_plan_mode_outranks_allow_rules():
    p = policy("plan", allow=["write", "sh"])
    assert p.write(f"{WORK}/a").verdict == p.command("make", WORK).verdict == "deny"


@pytest.mark.parametrize("path", [f"{WORK}/.git/config", f"{WORK}/sub/.git", f"{WORK}/.turnd/config.toml", CONFIG])
def test_a_protected_write_always_asks_and_offers_no_rule(path):
    decision = policy("auto", allow=["write"]).write(path)
    assert (decision.verdict, decision.rules) == ("ask", ())
    assert policy("yolo").write(path).verdict == "allow"


def test_reads_of_turnds_own_folders_are_never_free():
    assert policy(allow=["read"]).read(CONFIG).verdict == "ask"
    assert policy(workspace=f"{HOME}/.config").read(CONFIG).verdict == "ask"
    assert policy(workspace=f"{HOME}/.config").hidden(f"{HOME}/.config").fullmatch(CONFIG)


def test_a_config_file_linked_into_the_workspace_is_protected(tmp_path):
    (tmp_path / "home/.config/turnd").mkdir(parents=True)
    os.symlink(tmp_path / "work/mine.toml", tmp_path / "home/.config/turnd/config.toml")
    p = policy("auto", workspace=str(tmp_path / "work"), home=str(tmp_path / "home"))
    assert p.write(str(tmp_path / "work/mine.toml")).verdict == "ask"


@pytest.mark.parametrize("workspace", ["/", "/nowhere", HOME])
def test_a_workspace_that_holds_the_home_folder_gets_nothing_free(workspace):
    p = policy("auto", workspace=workspace)
    assert {p.read(f"{HOME}/a").verdict, p.write(f"{HOME}/a").verdict, p.command("make", workspace).verdict} == {"ask"}


def test_relative_patterns_match_inside_the_workspace_only():
    p = policy(allow=["write(**/*.md)", "write(~/notes/*)"])
    assert p.write(f"{WORK}/docs/a.md").verdict == p.write(f"{HOME}/notes/a").verdict == "allow"
    assert p.write(f"{HOME}/a.md").verdict == p.write(f"{HOME}/notes/deeper/a").verdict == "ask"


@pytest.mark.parametrize("path", [".env", "api/.env", "keys/a/b", "x/y.pem"])
def test_a_denied_name_holds_at_any_depth_and_covers_a_folders_contents(path):
    assert policy("yolo", deny=["read(.env)", "read(keys/)", "read(*.pem)"]).read(f"{WORK}/{path}").verdict == "deny"


def test_a_denial_follows_the_symlink_that_it_names(tmp_path):
    os.symlink(tmp_path / "dotfiles", tmp_path / ".ssh")
    p = policy("yolo", deny=["read(~/.ssh/**)"], home=str(tmp_path))
    assert p.read(str(tmp_path / "dotfiles/key")).verdict == "deny"


def test_a_search_needs_a_rule_that_covers_the_whole_folder():
    assert policy(allow=["read(/data/*)"]).search("/data/sub").verdict == "ask"
    assert policy(allow=["read(/data/**)"]).search("/data").verdict == "allow"
    assert policy().search("/data").rules == ("read(/data/**)",)


@pytest.mark.parametrize("name", ["a*", "[ab]", "{a,b}", "a?", "~", "~/a", "a ", "a\\", "a)", "**"])
def test_the_rule_offered_for_a_path_in_a_workspace_that_holds_the_home_folder_allows_that_path_alone(name):
    grants = []
    p = policy(grants=grants, home=WORK + "/home")
    grants += p.write(f"{WORK}/{name}").rules
    check_rule(*grants)
    assert p.write(f"{WORK}/{name}").verdict == "allow"
    for other in (f"{WORK}/a", f"{WORK}/ab", f"{WORK}/{name}/a", f"{WORK}/d/{name}", f"{HOME}/a"):
        assert p.write(other).verdict == "ask"


@pytest.mark.parametrize(
    ("url", "verdict"),
    [
        ("https://example.com", "allow"),
        ("HTTPS://EXAMPLE.com:443/a?b#c", "allow"),
        ("https://a.example.org/docs/x", "allow"),
        ("http://example.com/", "ask"),
        ("https://example.com:8443/", "ask"),
        ("https://example.com.other.test/", "ask"),
        ("https://example.com@other.test/", "ask"),
        ("https://other.test/.example.org/docs/x", "ask"),
        ("https://a.example.org/docs/../admin", "ask"),
        ("https://example.com./x/../%70rivate/a", "deny"),
        ("file:///etc/passwd", "deny"),
        ("https://example.com:port/", "deny"),
    ],
)
def test_urls_are_matched_part_by_part(url, verdict):
    allow = ["fetch(https://example.com/*)", "fetch(https://*.example.org/docs/*)"]
    assert policy(allow=allow, deny=["fetch(https://example.com/private/*)"]).fetch(url).verdict == verdict


def test_the_rule_offered_for_a_fetch_is_its_site():
    assert policy().fetch("http://user:pw@[::1]:8080/a?key=1").rules == ("fetch(http://[::1]:8080/*)",)


def test_calls_are_matched_by_name():
    p = policy(allow=["mcp.github.*", "lint"], deny=["mcp.github.delete_*"])
    names = ["mcp.github.search", "lint", "mcp.github.delete_repo", "mcp.other.search"]
    assert [p.call(name).verdict for name in names] == ["allow", "allow", "deny", "ask"]
    assert p.call("mcp.other.*").rules == ("mcp.other.\\*",)
    assert p.call("sh").rules == ()
