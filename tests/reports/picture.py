"""Runs the demo on a pseudo-terminal, and saves one frame of its dashboard as an SVG."""

import contextlib
import io
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

from rich.console import CONSOLE_SVG_FORMAT, Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

DEMO = Path(__file__).parents[2] / "fixtures" / "demo"
COLUMNS, LINES = 80, 24
_ERASED_FRAME = re.compile(r"\r\x1b\[2K(?:\x1b\[1A\x1b\[2K)*")
_FONT_DOWNLOAD = re.compile(r"@font-face \{\{.*?\}\}\s*", re.S)
_COLOURS = ["2b313b", "ff7b72", "52c774", "e3b341", "6cb0ff", "cf9fff", "56c8d8", "e4e8ee"]
_THEME = TerminalTheme(
    (23, 27, 34), (228, 232, 238), [tuple(bytes.fromhex(colour)) for colour in _COLOURS]
)


def demo_screen():
    """Everything that the demo writes to a terminal."""
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    environment |= {"TERM": "xterm", "COLUMNS": str(COLUMNS), "LINES": str(LINES)}
    environment["PYTHONPATH"] = str(DEMO.parent)
    ours, theirs = pty.openpty()
    command = [sys.executable, "launch.py", "--workers", "4"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(command, cwd=DEMO, env=environment, **streams) as demo:
        os.close(theirs)
        written = b""
        with contextlib.suppress(OSError):  # How Linux says that the terminal has closed.
            while chunk := os.read(ours, 65536):
                written += chunk
    if demo.returncode:
        sys.exit(f"The demo failed:\n{written.decode()}")
    return written.decode().replace("\r\n", "\n")


def fullest_frame(screen):
    frames = [Text.from_ansi(frame) for frame in _ERASED_FRAME.split(screen)[1:-1]]
    busy = [frame for frame in frames if "Running" in frame and "Failures" in frame]
    if not busy:
        sys.exit("No frame showed a running trial beside a failure. Try again.")
    return max(busy, key=lambda frame: len(re.findall("model call|tool ", frame.plain)))


def as_svg(frame):
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    console.print(frame, end="\n\n")
    template = _FONT_DOWNLOAD.sub("", CONSOLE_SVG_FORMAT)
    template = template.replace("Fira Code", "Menlo, Consolas, DejaVu Sans Mono")
    title = "kensa eval --trials 5"
    return console.export_svg(title=title, theme=_THEME, code_format=template, unique_id="kensa")


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(as_svg(fullest_frame(demo_screen())), encoding="utf-8")
