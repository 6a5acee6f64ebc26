"""Styled lines. rich is given only `Text`, so nothing recorded is ever read as markup."""

import os
import sys
from typing import TypeAlias

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from tine.cli.output import safe

Part: TypeAlias = str | tuple[str, str]
_PIPE_COLUMNS = 160


class Screen:
    def __init__(self) -> None:
        terminal = sys.stdout.isatty()
        self._console = Console(
            highlight=False,
            soft_wrap=True,
            width=None if terminal or os.environ.get("COLUMNS") else _PIPE_COLUMNS,
            # rich would keep bold and dim under NO_COLOR.
            color_system=None if os.environ.get("NO_COLOR") else "auto",
        )
        self.width = self._console.width

    def line(self, *parts: Part | Text, fit: bool = True) -> None:
        """With `fit`, what passes the right edge is cut."""
        text = styled(*parts)
        if fit:
            text.truncate(self.width, overflow="ellipsis")
        text.rstrip()
        if self._console.color_system:
            self._console.print(text)
        else:
            print(text.plain)

    def wrapped(self, text: Text, width: int) -> list[Text]:
        return list(text.wrap(self._console, max(width, 8), overflow="fold"))


def styled(*parts: Part | Text) -> Text:
    text = Text()
    for part in parts:
        if isinstance(part, Text):
            text.append_text(part)
        else:
            content, style = (part, "") if isinstance(part, str) else part
            text.append(safe(content).replace("\n", " ").replace("\t", "    "), style)
    return text


def padded(content: Part | Text, width: int) -> Text:
    """Exactly `width` columns."""
    text = styled(content)
    text.truncate(width, overflow="ellipsis", pad=True)
    return text


def widest(texts: list[str], limit: int) -> int:
    return min(max(map(cell_len, texts), default=0), limit)
