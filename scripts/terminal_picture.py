"""Draw docs/terminal.svg from a real `turnd chat` in a pseudo-terminal. Only the model's replies are scripted.

Run it from the checkout, with the dev extra installed: python -m scripts.terminal_picture
"""

import io
import re
from contextlib import closing
from itertools import groupby
from pathlib import Path

from rich.console import Console
from rich.style import Style
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from tests.support.daemon import Turnd
from tests.support.provider import Calls, ScriptedProvider
from tests.support.terminal import Screen, Terminal

PICTURE = Path(__file__).parents[1] / "docs" / "terminal.svg"
COLUMNS, ROWS = 92, 44
PALETTE = ["484f58", "ff7b72", "56d364", "e3b341", "79c0ff", "d2a8ff", "56d4dd", "e6edf3"]
FILES = {
    "cart.py": "def total(prices, discount=0):\n    subtotal = sum(prices)\n    return subtotal - discount / 100\n",
    "check.py": "from cart import total\n\nif (got := total([40, 60], 10)) != 90:\n"
    "    exit(f'expected 90, got {got}')\nprint('all checks pass')\n",
}
SETTINGS = """
[permissions]
allow = ["write(*.py)", "sh(python3 -B check.py)"]

[models."demo/scripted"]
input_price = 3.0
output_price = 15.0
"""
CHECK = ("sh", {"command": "python3 -B check.py"})
FIX = ("edit", {"path": "cart.py", "old": "- discount / 100", "new": "* (1 - discount / 100)"})
CAUSE = "The discount is a **percentage**, but `total` subtracts it as an amount."
REPLIES = [
    Calls(("read", {"path": "cart.py"}), ("js", {"code": 'await grep("discount")'}), CHECK, input_tokens=3100),
    Calls(FIX, CHECK, text=CAUSE, input_tokens=3400),
    Calls(("sh", {"command": 'git commit -am "Take the discount as a percentage"'}), input_tokens=3700),
]


class DimScreen(Screen):
    """pyte knows no dim text, so it is kept as blinking, which the chat never uses."""

    def select_graphic_rendition(self, *codes):
        super().select_graphic_rendition(*(5 if code == 2 else code for code in codes))


def record():
    with ScriptedProvider() as provider, closing(Turnd(provider)) as turnd:
        turnd.workspace = Path(turnd.env["HOME"], "shop")
        turnd.workspace.mkdir()
        for name, text in FILES.items():
            (turnd.workspace / name).write_text(text)
        config = provider.config().replace("mock/mock", "demo/scripted").replace("mock", "demo")
        (turnd.home / "config.toml").write_text(config + SETTINGS)
        provider.script(*REPLIES)
        with Terminal(turnd, "chat", columns=COLUMNS, rows=ROWS, screen=DimScreen) as chat:
            chat.expect("demo/scripted")
            chat.enter("A 10% discount takes ten cents off. Fix @cart.py, check it and commit.")
            chat.expect("Allow?")
            chat.expect("of context")
            return [chat.screen.buffer[row] for row in range(chat.visible.count("\n") + 1)]


def style_of(cell):
    colour = cell.fg.replace("brown", "yellow").replace("bright", "bright_")
    return Style(color=colour, bold=cell.bold, italic=cell.italics, dim=cell.blink)


def main():
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    for row in record():
        line = Text()
        cells = [row[column] for column in range(COLUMNS)]
        for style, run in groupby(cells, style_of):
            line.append("".join(cell.data for cell in run), style)
        line.rstrip()
        console.print(line)
    colours = [tuple(bytes.fromhex(colour)) for colour in PALETTE]
    svg = console.export_svg(title="", theme=TerminalTheme((13, 17, 23), colours[-1], colours), unique_id="turnd")
    PICTURE.write_text(re.sub(r"\s*@font-face \{.*?\}", "", svg, flags=re.DOTALL))  # it would fetch a font


if __name__ == "__main__":
    main()
