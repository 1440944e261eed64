"""`ask` and `attach` in a real pseudo-terminal."""

import threading

from tests.support.provider import Js, Say
from tests.support.terminal import CTRL_C, Terminal


def test_ask_streams_markdown_and_takes_an_approval(turnd, provider):
    hold = threading.Event()
    provider.script(Js('await sh("seq 41 42 | tee n")', text="A **strong** start", hold=hold), Say("The end."))
    with Terminal(turnd, "ask", "go") as ask:
        ask.expect("A strong start")
        assert ask.style_of("strong").bold
        hold.set()
        ask.expect("Allow?")
        ask.enter("y")
        assert ask.finish() == 0
    assert ask.text.count("A strong start") == ask.text.count("│ seq 41 42") == 1
    assert ask.text.endswith("  └ 41\n    42\n\nThe end.\n\n  changed n +2 -0")


def test_attach_shows_a_running_turn_and_ctrl_c_leaves_no_spinner(turnd, provider):
    provider.script(Say("So *far*", stall=True))
    assert turnd.cli("ask", "-s", "work", "--detach", "go").returncode == 0
    with Terminal(turnd, "attach", "work") as attach:
        attach.expect("Writing")
        attach.press(CTRL_C)
        assert attach.finish() == 130
    assert attach.text.strip() == "So far"


def test_a_reply_taller_than_the_window_is_printed_once_and_whole(turnd, provider):
    lines = [f"line_{number} = {number}" for number in range(150)]
    provider.script(Say("```python\n", *(line + "\n" for line in lines), "```", gap=0.002))
    with Terminal(turnd, "ask", "go", rows=12) as ask:
        assert ask.finish() == 0
    assert [line.strip() for line in ask.text.strip().split("\n")] == lines


def test_a_dumb_terminal_gets_no_controls(turnd, provider):
    provider.script(Say("**plain**"))
    with Terminal(turnd, "ask", "go", env={"TERM": "dumb"}) as ask:
        assert ask.finish() == 0
    assert ask.raw.strip() == b"plain"
    with Terminal(turnd, "chat", env={"TERM": "dumb"}) as chat:
        assert chat.finish() == 2
    assert "use `turnd ask`" in chat.text
