"""The example plugin in a real headless Neovim, driven through its RPC channel."""

import subprocess
import threading
from pathlib import Path

import msgspec
import pytest

from tests.support.client import until
from tests.support.daemon import EXECUTABLE
from tests.support.provider import Call, Js, Say

pytestmark = pytest.mark.needs("nvim")

PLUGIN = Path(__file__).parents[2] / "examples" / "nvim"


class Neovim:
    def __init__(self, process):
        self._process = process

    def call(self, method, *params):
        self._process.stdin.write(msgspec.msgpack.encode([0, 0, method, params]))
        received = b""
        while True:
            piece = self._process.stdout.read(1 << 16)
            assert piece, "Neovim has exited"
            received += piece
            try:
                _, _, error, result = msgspec.msgpack.decode(received)
            except msgspec.DecodeError:  # more is to come
                continue
            assert error is None
            return result

    def run(self, command):
        self.call("nvim_command", command)

    @property
    def split(self):
        return "\n".join(self.call("nvim_eval", "getbufline('turnd://session', 1, '$')"))

    @property
    def messages(self):
        return self.call("nvim_eval", "execute('messages')").strip()

    def expect(self, text, times=1):
        until(lambda: self.split.count(text) == times, f"{text!r} in the split")


@pytest.fixture
def nvim(turnd):
    (turnd.workspace / "poem.txt").write_text("first line\nsecond line\nthird line\n")
    env = turnd.env | {"PATH": f"{Path(EXECUTABLE).parent}:{turnd.env['PATH']}"}
    command = ["nvim", "--clean", "--headless", "--embed", "-n", "--cmd", f"set rtp+={PLUGIN}", "poem.txt"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "bufsize": 0}
    with subprocess.Popen(command, env=env, cwd=turnd.workspace, **pipes) as process:
        try:
            editor = Neovim(process)
            until(lambda: editor.call("nvim_eval", "v:vim_did_enter"))
            yield editor
        finally:
            process.kill()


def test_asks_about_the_buffer_and_a_selection_and_streams_into_a_split(nvim, provider):
    hold = threading.Event()
    provider.script(Say("It is ", "a poem, naïve\nand short", hold=hold), Say("The second."))
    nvim.run("call setline(3, 'unsaved line')")
    nvim.run("Turnd what is this?")  # which starts the daemon
    nvim.expect("It is a poem, naïve\nand short")
    assert "completed" not in nvim.split
    assert nvim.call("nvim_eval", "[winnr('$'), bufname()]") == [2, "poem.txt"]
    assert rb"first line\nsecond line\nunsaved line" in provider.requests[0].raw
    hold.set()
    nvim.expect("> completed")

    nvim.run("2Turnd and this?")
    nvim.expect("> completed", 2)
    asked = str(provider.requests[1].body["messages"][-1])
    assert "poem.txt#L2-L2" in asked
    assert "second line" in asked
    assert "first line" not in asked
    assert nvim.messages == ""


def test_approves_denies_answers_and_cancels(nvim, turnd, provider):
    code = 'await edit("poem.txt", "first", await ask("Which word?")); await sh("touch refused")'
    provider.script(Js(code), Say("Thinking it over", stall=True))
    nvim.run("Turnd improve it")
    nvim.expect("Which word?")
    nvim.run("TurndAnswer opening")
    nvim.expect("    -first line\n    +opening line")
    nvim.run("TurndApprove")
    nvim.expect("Allow this?\n\n    touch refused")
    assert nvim.call("nvim_get_current_line") == "opening line"
    nvim.run("TurndDeny not today")
    nvim.expect("Thinking it over")
    assert b"not today" in provider.requests[1].raw
    assert not (turnd.workspace / "refused").exists()
    nvim.run("TurndCancel")
    nvim.expect("> cancelled")


def test_the_inbox_leads_to_a_session_whose_change_is_approved_shown_and_taken_back(nvim, turnd, provider):
    provider.script(Call("edit", {"path": "poem.txt", "old": "first", "new": "opening"}), Say("Improved."))
    other = turnd.connect()
    session = other.session()
    other.submit(session, "improve it")
    other.event("request.opened")
    nvim.run("lua vim.ui.select = function(all, how, pick) vim.g.offered = how.format_item(all[1]) pick(all[1]) end")
    nvim.run("TurndInbox")
    nvim.expect("Allow this?")
    assert nvim.call("nvim_get_var", "offered") == f"waiting  {turnd.workspace}  improve it: edit poem.txt"
    nvim.run("TurndApproveProject")
    nvim.expect("> completed, 1 file(s) changed")
    rules = other.call("_turnd/permissions", cwd=str(turnd.workspace))["rules"]
    assert [rule["scope"] for rule in rules] == ["project"]

    for command, line in (("TurndUndo", "first"), ("TurndRedo", "opening"), ("TurndRewind", "first")):
        nvim.run(command)
        until(lambda line=line: nvim.call("nvim_eval", "getbufline('poem.txt', 1)") == [f"{line} line"], command)
        if command == "TurndRedo":
            nvim.run("TurndDiff 1")
            until(lambda: nvim.call("nvim_eval", "&filetype") == "diff")
            assert "+opening line" in nvim.call("nvim_buf_get_lines", 0, 0, -1, True)
            nvim.run("close")
    nvim.expect("> rewound to before turn 1")


def test_reconnects_by_cursor_with_no_gap_or_repeat(nvim, turnd, provider):
    provider.script(Say("Before the crash.", stall=True), Say("While away."), Say("After."))
    turnd.start()
    nvim.run("Turnd one")
    nvim.expect("Before the crash.")
    turnd.kill()
    nvim.expect("> interrupted")

    assert turnd.cli("stop").returncode == 0
    assert turnd.cli("ask", "-s", "nvim", "two").returncode == 0
    nvim.run("Turnd three")
    nvim.expect("> completed", 2)
    said = [line for line in nvim.split.splitlines() if line and not line.startswith(">")]
    assert said == ["## one", "Before the crash.", "## two", "While away.", "## three", "After."]


def test_a_buffer_that_is_not_utf8_is_refused_with_the_cause(nvim, turnd, provider):
    nvim.run(r'call setline(1, "caf\xe9")')
    nvim.run("Turnd what is this?")
    assert "utf-8" in until(lambda: nvim.messages).lower()
    nvim.run("2Turnd and this?")
    nvim.expect("> completed")
    assert len(provider.requests) == 1
