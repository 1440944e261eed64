import os

import pytest

from sessions.tools.files.functions import Files
from sessions.tools.function import ToolError
from sessions.undo import revert
from tests.support.tools import FakeContext


@pytest.fixture
async def changes(tmp_path):
    (tmp_path / "edited").write_bytes(b"old\r\n\xff")
    (tmp_path / "edited").chmod(0o755)
    context = FakeContext(tmp_path, "yolo")
    await Files().edit(context, "edited", "old", "new")
    await Files().write(context, "created", "text")
    return context.changes


async def test_undo_restores_edited_files_and_removes_created_ones(tmp_path, changes):
    assert revert(changes) == [str(tmp_path / "edited"), str(tmp_path / "created")]
    assert os.listdir(tmp_path) == ["edited"]
    assert (tmp_path / "edited").read_bytes() == b"old\r\n\xff"
    assert (tmp_path / "edited").stat().st_mode & 0o777 == 0o755


async def test_a_file_that_is_already_as_before_is_skipped(tmp_path, changes):
    (tmp_path / "created").unlink()
    assert revert(changes) == [str(tmp_path / "edited")]


async def test_a_file_changed_since_is_named_and_nothing_is_touched(tmp_path, changes):
    (tmp_path / "created").write_text("mine")
    with pytest.raises(ToolError, match=f"changed since: {tmp_path}/created$"):
        revert(changes)
    assert (tmp_path / "edited").read_bytes() == b"new\r\n\xff"


async def test_every_file_that_was_removed_or_replaced_is_named(tmp_path, changes):
    (tmp_path / "edited").rename(tmp_path / "moved")
    (tmp_path / "created").unlink()
    (tmp_path / "created").symlink_to("moved")
    with pytest.raises(ToolError, match=r"edited, .*created"):
        revert(changes)
