"""`turnd top` in a real pseudo-terminal."""

import re
import time

from daemon.cli.terminal.conversation import READING_SECONDS
from tests.support.commands import succeed
from tests.support.provider import Fail
from tests.support.terminal import CTRL_D, ENTER, Terminal


def test_top_approves_denies_cancels_shows_the_diff_and_attaches(turnd, provider):
    provider.script(Fail(400, "out of luck"))
    code = 'await sh("echo hi > [red]a"); await sh("mkdir b").catch(() => ask("Now what?"))'
    succeed(turnd, "eval", "-s", "asking", "--detach", code)
    succeed(turnd, "ask", "-s", "broken", "--detach", "go")
    with Terminal(turnd, "top") as top:
        table = r"asking +waiting +- +\$0.00 +echo hi > \[red\]a\n +broken +failed .*out of luck"
        top.until(lambda: re.search(table, top.visible), "the table")
        assert re.search(r"memory .* MiB of 2.0 GiB", top.visible)
        frames = top.raw.count(b"\x1b[H")
        top.until(lambda: top.raw.count(b"\x1b[H") > frames, "a later frame")  # so its time to read has begun
        time.sleep(READING_SECONDS)
        top.press("yy")  # the second is for a request that nobody has read
        top.expect("│ mkdir b")
        top.press("n")
        top.expect("│ Now what?")
        top.press("c")
        top.until(lambda: re.search(r"asking +idle +1 \+1 -0", top.visible), "the cancelled turn's files")
        assert [path.name for path in turnd.workspace.iterdir()] == ["[red]a"]
        top.press("d")
        top.expect("1 + hi")
        top.press("q", "k", ENTER)
        top.expect("The turn failed")
        top.press(CTRL_D)
        top.expect("q quit")

        piped = succeed(turnd, "top")
        assert (piped.count("asking"), "\x1b" in piped) == (1, False)
        succeed(turnd, "stop")
        top.expect("stopped by `turnd stop`")
        succeed(turnd, "eval", "-s", "fresh", "1")
        top.expect("fresh")
        top.press("q")
        assert top.finish() == 0
