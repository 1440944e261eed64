"""Logging is configured for a whole process, so each test runs in its own."""

import os
import pty
import re
import stat
import subprocess
import sys

import pytest

from daemon.logs import MAX_FILE_BYTES

SECRET = 'sk-"0123456789"'
PRELUDE = f"""
import logging, os, structlog
from daemon.logs import configure_logs
from protocol.paths import Paths
from sessions.secrets import Secrets
secrets, SECRET = Secrets(), {SECRET!r}
configure_logs(Paths(os.environ), os.environ, secrets)
secrets.add(SECRET)
log = structlog.get_logger()
"""


@pytest.fixture
def run(tmp_path):
    def run(script, stderr=subprocess.PIPE, **environ):
        command = [sys.executable, "-c", PRELUDE + script]
        done = subprocess.run(command, env={"TURND_HOME": str(tmp_path), **environ}, stderr=stderr)
        assert (done.returncode, done.stderr or b"") == (0, b"")
        file = tmp_path / "turnd.log"
        return [re.sub(r"^time=\S+Z ", "", line) for line in file.read_text().splitlines()] if file.exists() else None

    return run


def test_a_record_is_one_line_with_its_context_and_no_controls(run, tmp_path):
    lines = run(r"""
structlog.contextvars.bind_contextvars(session="s1")
log.debug("quiet")
log.info("turn ended", status="completed", title="café", text="a\nb\x1b[2J\x7f\x9b\u2028\ud83d")
""")
    assert lines == [
        'level=info event="turn ended" status=completed title=café '
        r"text=a\nb\u001b[2J\u007f\u009b\u2028\ud83d session=s1"
    ]
    assert stat.S_IMODE((tmp_path / "turnd.log").stat().st_mode) == 0o600


def test_secrets_are_redacted_in_values_tracebacks_and_libraries_records(run):
    lines = run("""
log.info(SECRET, nested={"key": SECRET}, long="x" * 3990 + SECRET + "x" * 100_000)
try:
    raise ValueError(SECRET)
except ValueError:
    log.exception("failed")
    logging.getLogger("httpx").exception("sent %s", SECRET)
logging.getLogger("httpx").info("quiet")
""")
    assert len(lines) == 3 and "0123" not in "".join(lines)
    assert len(lines[0]) < 9000 and "characters cut" in lines[0]
    assert lines[1].startswith("level=error event=failed") and "ValueError: [redacted]" in lines[1]
    assert 'event="sent [redacted]" logger=httpx' in lines[2] and "Traceback" in lines[2]


def test_a_record_that_cannot_be_formatted_does_not_raise(run):
    lines = run("""
class Broken:
    def __str__(self):
        raise KeyError
log.info("odd", value=Broken(), **{"a b\\n": 1})
logging.getLogger("mcp").log(35, "%d items", "no")
""")
    assert "Broken whose str() raised KeyError" in lines[0] and lines[1].startswith('level=warning event="%d items')


def test_the_journal_gets_priorities_and_no_file_is_made(run, tmp_path):
    with open(tmp_path / "journal", "w") as journal:
        status = os.fstat(journal.fileno())
        script = 'log.info("a"); log.warning("b"); log.error("c\\n<0>d")'
        assert run(script, stderr=journal, JOURNAL_STREAM=f"{status.st_dev}:{status.st_ino}") is None
    assert (tmp_path / "journal").read_text() == "<6>event=a\n<4>event=b\n<3>event=c\\n<0>d\n"


def test_a_terminal_is_not_the_journal_and_gets_a_copy(run):
    controller, terminal = pty.openpty()
    with open(controller, "rb", buffering=0) as screen, open(terminal, "wb") as stderr:
        assert run('log.info("a")', stderr=stderr, JOURNAL_STREAM="8:1") == ["level=info event=a"]
        assert b"level=info event=a" in screen.readline()


def test_the_log_is_bounded_and_keeps_the_latest(run, tmp_path):
    lines = run('for n in range(2000): log.info("x" * 7000, n=n)')
    assert lines[-1].endswith("n=1999")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["turnd.log", "turnd.log.1"]
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o600}
    assert all(file.stat().st_size < MAX_FILE_BYTES + 8000 for file in tmp_path.iterdir())


def test_lines_that_found_no_room_are_counted_once_there_is_some(run):
    lines = run("""
import resource
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
for _ in range(3):
    log.info("lost")
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
log.info("back")
""")
    assert lines[1:] == ['level=warning event="log lines lost" count=3', "level=info event=back"]
