import os

import pytest

from sessions.tools.files import search
from sessions.tools.files.search import Match, glob, grep
from sessions.tools.function import ToolError
from tests.support.tools import FakeContext, with_rules

VISIBLE = [".env", "a.py", "src/b.py", "src/deep/é c.ts"]


@pytest.fixture
def work(tmp_path):
    work = tmp_path / "work"
    for name in [*VISIBLE, "build/x.py", "ignored.py", ".git/config", "../outside/o.py"]:
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text("first\nneedle\n")
    (work / ".gitignore").write_text("build/\nignored.py\n.gitignore\n")
    os.symlink(tmp_path / "outside", work / "linked")
    os.symlink(tmp_path / "outside/o.py", work / "link.py")
    return work


async def files_with(context, pattern="needle", **options):
    return [match.path for match in await grep(context, pattern, **options)]


@pytest.mark.parametrize(
    ("pattern", "paths"),
    [
        ("**/*", VISIBLE),
        ("*.py", ["a.py"]),
        ("**/*.py", ["a.py", "src/b.py"]),
        ("./src/**/*.{py,ts}", ["src/b.py", "src/deep/é c.ts"]),
        ("**/*env", [".env"]),
        ("src/*", ["src/b.py"]),
        ("src/b.py", ["src/b.py"]),
        ("build/**", ["build/x.py"]),
        ("none/*.py", []),
        ("ignored.py", []),
    ],
)
async def test_glob_lists_dotfiles_but_not_ignored_files_git_or_symlinks(work, pattern, paths):
    context = FakeContext(work)
    assert await glob(context, pattern) == paths
    assert await glob(context, f"{work}/{pattern}") == paths
    assert context.events == context.approvals == []


async def test_gitignore_holds_outside_a_repository_and_stops_at_the_root_of_one(work, tmp_path):
    (tmp_path / ".gitignore").write_text("a.py\n")
    assert await glob(FakeContext(work), "*.py") == ["a.py"]
    (tmp_path / ".gitignore").unlink()
    (work / ".git").rename(tmp_path / "gone")
    assert await glob(FakeContext(work), "**") == VISIBLE


async def test_an_ignored_folder_is_searched_when_it_is_named(work):
    assert await glob(FakeContext(work), "*.py", path="build") == ["build/x.py"]
    assert await files_with(FakeContext(work), path="build") == ["build/x.py"]


@pytest.mark.parametrize(
    ("options", "paths"),
    [
        ({}, VISIBLE),
        ({"glob": "*.py"}, ["a.py", "src/b.py"]),
        ({"glob": "!*.py"}, [".env", "src/deep/é c.ts"]),
        ({"glob": "src/*.py"}, ["src/b.py"]),
        ({"glob": "src/*.py", "path": "src"}, ["src/b.py"]),
        ({"path": "src/b.py"}, ["src/b.py"]),
        ({"pattern": "NEEDLE", "ignore_case": True}, VISIBLE),
        ({"pattern": "n.edle", "literal": True}, []),
        ({"pattern": "--files"}, []),
    ],
)
async def test_grep_picks_files(work, options, paths):
    assert await files_with(FakeContext(work), **options) == paths


async def test_grep_reads_odd_files_as_clean_ones(work):
    (work / "windows").write_bytes(b"\xef\xbb\xbfhit\r\nhit\r\n")
    (work / "odd\n1:name").write_bytes(b"hit")
    for n in range(5):
        (work / f"binary{n}").write_bytes(b"hit\n" + b"filler\n" * 30_000 + b"\0")
    found = [match for match in await grep(FakeContext(work), "^hit$") if not match.path.startswith("binary")]
    assert found == [Match("odd\n1:name", 1, "hit"), Match("windows", 1, "hit"), Match("windows", 2, "hit")]


async def test_a_long_line_is_cut_and_marked(work):
    (work / "long").write_text("hit" + "x" * 100_000)
    [match] = await grep(FakeContext(work), "hit")
    assert match.text.startswith("hit" + "x" * 1997 + " [... omitted")


async def test_many_matches_arrive_complete_and_too_many_are_an_error(work, monkeypatch):
    (work / "many").write_text("".join(f"hit é {n}\n" for n in range(20_000)))
    assert await grep(FakeContext(work), "hit") == [Match("many", n + 1, f"hit é {n}") for n in range(20_000)]
    monkeypatch.setattr(search, "MOST_RESULTS", 2)
    for call in (grep(FakeContext(work), "hit"), glob(FakeContext(work), "**")):
        with pytest.raises(ToolError, match="more than 2 results"):
            await call


async def test_the_users_ripgrep_config_is_ignored(work, tmp_path):
    (tmp_path / "rgrc").write_text("--follow\n--no-ignore\n")
    assert await files_with(FakeContext(work, environ={"RIPGREP_CONFIG_PATH": str(tmp_path / "rgrc")})) == VISIBLE


async def test_a_read_denial_filters_results(work):
    context = FakeContext(work, "yolo", with_rules(deny=["read(.env)", "read(src/deep/**)"]))
    assert await glob(context, "**") == await files_with(context) == ["a.py", "src/b.py"]
    with pytest.raises(ToolError, match="denied"):
        await files_with(context, path=".env")


async def test_turnds_own_folder_is_left_out(work):
    context = FakeContext(work, environ={"TURND_HOME": str(work / "src")})
    assert await files_with(context) == [".env", "a.py"]


async def test_a_search_outside_the_workspace_asks(work, tmp_path):
    context = FakeContext(work, answers=["deny", "allow_always"])
    with pytest.raises(ToolError, match="denied"):
        await files_with(context, path="linked")
    assert await glob(context, "../outside/*.py") == [f"{tmp_path}/outside/o.py"]
    assert await files_with(context, path="linked") == [f"{tmp_path}/outside/o.py"]
    assert [action.path for action, _ in context.approvals] == [f"{tmp_path}/outside"] * 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"pattern": "("}, "unclosed group"), ({"glob": "{a"}, "never closed"), ({"path": "none"}, "no such file")],
)
async def test_a_bad_search_names_the_cause(work, options, cause):
    with pytest.raises(ToolError, match=cause):
        await files_with(FakeContext(work), **options)


@pytest.mark.parametrize("pattern", ["app/[slug]/*.tsx", r"app/\[slug\]/*.tsx", "**/[slug]/page.tsx", "alias/*.tsx"])
async def test_a_folder_with_brackets_or_behind_a_symlink_is_found_by_its_name(work, pattern):
    (work / "app/[slug]").mkdir(parents=True)
    (work / "app/[slug]/page.tsx").write_text("needle")
    os.symlink("app/[slug]", work / "alias")
    context = FakeContext(work)
    assert await glob(context, pattern) == await files_with(context, glob=pattern) == ["app/[slug]/page.tsx"]


async def test_a_pattern_through_a_symlink_out_of_the_workspace_asks(work):
    with pytest.raises(ToolError, match="denied"):
        await glob(FakeContext(work), "linked/*.py")


async def test_grep_marks_the_lines_that_are_only_context(work):
    (work / "c").write_text("1\n2-x\nhit\n4:y\n5\n6\nhit\n")
    found = await grep(FakeContext(work), "hit", context=1)
    expected = [(2, "2-x", True), (3, "hit", False), (4, "4:y", True), (6, "6", True), (7, "hit", False)]
    assert found == [Match("c", *row) for row in expected]
