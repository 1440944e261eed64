"""Instruction files, skills and commands, read from real folders."""

import os
import random

import pytest

from protocol.paths import Paths
from sessions.agent import commands, front_matter, skills
from sessions.agent.guidance import Guidance, GuidanceCache
from sessions.agent.sources import Unusable
from sessions.system import stamps


class Disk:
    def __init__(self, root):
        self.root, self.repo = root, root / "repo"
        self.paths = Paths({"HOME": str(root / "home")})
        (self.repo / ".git").mkdir(parents=True)

    def put(self, files):
        for name, content in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def guidance(self, files, workspace="repo"):
        self.put(files)
        return Guidance(self.paths, str(self.root / workspace))

    def unused(self, guidance):
        items = guidance.items(lambda _: False)
        return {os.path.relpath(item.source, self.root): item.unused for item in items if item.unused}


@pytest.fixture
def disk(tmp_path):
    return Disk(tmp_path)


def told(guidance, is_denied=lambda _: False):
    return [section.partition(":\n\n")[2] or section for section in guidance.sections(is_denied)]


def skill(description, more=""):
    return f"---\ndescription: {description}\n{more}---\nBODY"


def test_each_place_gives_its_first_file_and_the_others_are_listed(disk):
    files = {"home/.claude/CLAUDE.md": "user", "home/.codex/AGENTS.md": "-", "repo/AGENTS.md": "root"}
    files |= {"repo/CLAUDE.md": "-", "repo/CLAUDE.local.md": "local", "repo/app/CLAUDE.md": "app"}
    files |= {"repo/.claude/rules/a/b.md": "rule", "repo/.claude/rules/c.md": "---\npaths: ['*.c']\n---\n-"}
    guidance = disk.guidance(files, "repo/app")
    assert told(guidance) == ["user", "root", "local", "rule", "app"]
    assert set(disk.unused(guidance)) == {"home/.codex/AGENTS.md", "repo/CLAUDE.md", "repo/.claude/rules/c.md"}
    assert told(disk.guidance({"home/.config/turnd/AGENTS.md": "own"}))[0] == "own"


def test_imports_are_given_once_and_code_and_people_are_no_imports(disk):
    text = "See @docs/a.md, ask @bob, not `@docs/b.md`\n```\n@docs/b.md\n```"
    files = {"repo/CLAUDE.md": text, "repo/docs/a.md": "@../CLAUDE.md @c.md", "repo/docs/b.md": "b"}
    guidance = disk.guidance(files | {"repo/docs/c.md": "c"})
    assert (told(guidance), guidance.problems) == ([text, "@../CLAUDE.md @c.md", "c"], [])
    assert "c" not in told(guidance, lambda path: path.endswith("c.md"))


@pytest.mark.parametrize("target", ["../out.md", "~/out.md", "link.md", ".git/config", ".env", "deploy.pem"])
def test_a_projects_import_reaches_nothing_private(disk, target):
    disk.put(dict.fromkeys(("out.md", "home/out.md", "repo/.git/config", "repo/.env", "repo/deploy.pem"), "PRIVATE"))
    (disk.repo / "link.md").symlink_to("../out.md")
    guidance = disk.guidance({"repo/AGENTS.md": f"@{target}"})
    assert told(guidance) == [f"@{target}"] and len(guidance.problems) == 1


def test_the_users_own_file_may_import_from_anywhere(disk):
    assert told(disk.guidance({"home/.claude/CLAUDE.md": "@~/style.md", "home/style.md": "tabs"}))[1] == "tabs"


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff---\r\nname: pdf\r\ndescription: Use when: café #1\r\n---\r\nBODY\r\n",
        "---  \nname: 'pdf'\ndescription: >\n  Use when:\n  café #1\nmetadata:\n  a: b\n---\n\nBODY",
        '\n---\nname : pdf\ndescription: "Use when: café #1"\nargument-hint: [a] [b]\nlicense: See: x\n---\nBODY',
        "---\nname: pdf\ndescription: Use when:\n  café #1\n---\nBODY",
    ],
)
def test_front_matter_works_as_people_save_it(disk, saved):
    prompt = commands.find(disk.guidance({"repo/.claude/skills/x/SKILL.md": saved}).prompts, "x")
    assert told(disk.guidance({}))[0].endswith(f"(this one is {prompt.path})")
    assert (prompt.name, prompt.description, prompt.body) == ("pdf", "Use when: café #1", "BODY")


def test_any_front_matter_is_read_or_refused_with_a_reason():
    pieces, chance = [*"[]{}:-#&*!|>'\"%@? \t\n\n", "name", "description: ", "é", "\x07", "---"], random.Random(1)
    outcomes = set()
    for _ in range(1_500):
        try:
            fields, _ = front_matter.split("---\n" + "".join(chance.choices(pieces, k=8)) + "\n---\nbody")
            outcomes.add(type(fields))
        except Unusable as reason:
            outcomes.add(str(reason)[:3])
    assert outcomes == {dict, "it "}


@pytest.mark.parametrize("bad", ["---\nname: x", "---\n- a\n---\n", "a".encode("utf-16"), "", "---\na: " + "[" * 9_000])
def test_one_bad_skill_is_named_and_the_rest_work(disk, bad):
    guidance = disk.guidance({"repo/.agents/skills/bad/SKILL.md": bad, "repo/.codex/skills/ok/SKILL.md": skill("d")})
    [problem] = guidance.problems
    assert "bad/SKILL.md" in problem and "ok" in guidance.prompts and "bad" not in guidance.prompts


def test_only_descriptions_are_in_the_prompt_and_they_share_a_budget(disk):
    files = {f"home/.claude/skills/s{n}/SKILL.md": skill("word " * 200) for n in range(200)}
    files["home/.agents/skills/short/SKILL.md"] = skill("Brief.")
    files["home/.agents/skills/mine/SKILL.md"] = skill("d", "disable-model-invocation: true\n")
    [listing] = told(guidance := disk.guidance(files))
    assert (
        "BODY" not in listing
        and "/.agents/skills/NAME/SKILL.md:\n- short: Brief.\n" in listing
        and "- mine:" not in listing
    )
    assert listing.count("...") == 200 and listing.count("word") * 5 <= skills.DESCRIPTIONS_BUDGET
    assert guidance.readable == (f"{disk.root}/home/.agents/skills", f"{disk.root}/home/.claude/skills")


def test_a_skill_that_links_into_the_home_folder_does_not_open_it(disk):
    disk.put({"home/SKILL.md": skill("d"), "home/.claude/skills/x/other": ""})
    (disk.root / "home/.claude/skills/x/SKILL.md").symlink_to(disk.root / "home/SKILL.md")
    assert disk.guidance({}).readable == ()


def test_the_nearer_of_two_names_wins(disk):
    files = {"home/.claude/commands/go.md": "user", "repo/.claude/commands/go.md": "project"}
    guidance = disk.guidance(files | {"repo/.turnd/commands/git/sync.md": "sync", "repo/.claude/commands/init.md": "i"})
    assert [commands.find(guidance.prompts, name).body for name in ("go", "sync", "init")] == ["project", "sync", "i"]
    assert "same name" in disk.unused(guidance)["home/.claude/commands/go.md"]


def test_folders_that_link_to_themselves_are_given_up(disk):
    (folder := disk.repo / ".claude/commands").mkdir(parents=True)
    for number in range(400):
        (folder / str(number)).symlink_to(".")
    assert "entries" in disk.guidance({}).problems[0]


@pytest.mark.parametrize(
    ("body", "arguments", "expanded"),
    [
        ("Fix $ARGUMENTS.", "it's $0 \\1", "Fix it's $0 \\1."),
        ("$1 then $ARGUMENTS[0], for $5.00 or \\$0", '"a b" c', "c then a b, for $5.00 or $0"),
        ("$issue in $HOME at ${CLAUDE_PROJECT_DIR}", "7", "7 in $HOME at /p"),
        ("Go.", "fast", "Go.\n\nARGUMENTS: fast"),
        ("Diff: !`git diff`", "", "Diff: [run `git diff` first, and use its output here]"),
    ],
)
def test_arguments_take_their_places_as_typed(body, arguments, expanded):
    prompt = skills.Prompt("command", "c", "/c.md", body=body, arguments=["issue"])
    assert commands.expand(prompt, arguments, "s", "/p") == expanded


async def test_files_are_read_again_only_once_they_change(disk, monkeypatch):
    monkeypatch.setattr(stamps, "CLOCK_TICK_NS", 0)
    cache, workspace = GuidanceCache(disk.paths), str(disk.repo)
    seen = [await cache.current(workspace)]
    path = "repo/.claude/skills/a/SKILL.md"
    for files, thorough in (({"repo/CLAUDE.md": "x"}, False), ({path: skill("1")}, False), ({path: skill("22")}, True)):
        assert await cache.current(workspace, thorough=True) is seen[-1]
        disk.put(files)
        seen.append(await cache.current(workspace, thorough=thorough))
        assert told(seen[-1]) != told(seen[-2])
