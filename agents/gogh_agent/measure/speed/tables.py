"""Gives the numbers in a table's rows the names in its header."""

from __future__ import annotations

import re

from gogh_agent.measure.speed import vocabulary

_MOST_COLUMNS = 24
_BORDER = re.compile(r"[|│┃;]|,(?! )")
_GAP = re.compile(r"\t\s*|\s{2,}")
_NUMERIC = re.compile(r"[-+]?\d[\d.:,eE+-]*[a-zA-Z%]{0,3}")


class Tables:
    """Remembers the last header of each width."""

    def __init__(self) -> None:
        self._headers: dict[int, list[str]] = {}

    def with_names(self, line: str) -> str:
        """A row as "epoch: 3, loss: 0.5", and any other line as it is."""
        if not self._headers and _NUMERIC.match(line.lstrip()):
            return line
        for cells in _ways_to_split(line):
            if not 2 <= len(cells) <= _MOST_COLUMNS:
                continue
            numbers = sum(_NUMERIC.fullmatch(cell) is not None for cell in cells)
            header = self._headers.get(len(cells))
            if header and 2 * numbers > len(cells):
                return ", ".join(f"{name}: {cell}" for name, cell in zip(header, cells))
            if not numbers and _is_header(cells):
                self._headers[len(cells)] = cells
        return line


def _ways_to_split(line: str) -> list[list[str]]:
    if _BORDER.search(line):
        return [[cell.strip() for cell in _BORDER.split(line.strip(" |│┃"))]]
    return [_GAP.split(line.strip()), line.split()]


def _is_header(cells: list[str]) -> bool:
    if any(cell[:1].isdigit() or ":" in cell or "=" in cell or len(cell) > 30 for cell in cells):
        return False
    names = [vocabulary.words_of(cell) for cell in cells]
    return any(vocabulary.counter_named(name) or vocabulary.is_no_progress(name) for name in names)
