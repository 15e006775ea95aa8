"""Finding a table's header, separator and decimal mark in its first lines."""

import csv
import re
from dataclasses import dataclass

from dreamray.core.errors import InputError
from dreamray.data.importers.columns import is_known
from dreamray.data.importers.options import LogOptions

MAX_TITLE_LINES = 200
SPACES = " "
_SEPARATORS = ("\t", ";", ",", "|", SPACES)
_CELLS_JUDGED = 64
_NUMBER = re.compile(r"[\[(\s]*[-+\u2212]?[.,]?\d.*|true|false|nan", re.IGNORECASE | re.DOTALL)
_MOMENT = re.compile(r"\d\d[T ,]+\d\d?:\d\d")
_WITH_A_COMMA = re.compile(r"[-+\u2212]?[\d.\s']*,\d+(e[-+]?\d+)?", re.IGNORECASE)
_COMMA_OF_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2},\d{3}")
_WITH_A_POINT = re.compile(r"[-+\u2212]?[\d,]*\.\d+(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    names: list[str]
    separator: str
    lines: int  # before the data
    decimal: str

    @classmethod
    def find(cls, lines: list[str], options: LogOptions) -> Header:
        """The header is the line above a row of numbers that has most of the names looked for."""
        filled = [number for number, line in enumerate(lines[:MAX_TITLE_LINES]) if re.search(r"\w", line)]
        given = options.columns.split(",") if options.columns else None
        candidates = []
        for separator in _SEPARATORS:
            texts = [""] if given else []  # the lines since the last row of numbers; one may hold units
            for number in filled:
                row = _cells(lines[number][:2000], separator)
                # A historian's row may be mostly words: a tag, a unit and a quality.
                if not (_is_data(row) or (options.time and len(row) > 2 and any(map(_MOMENT.search, row)))):
                    texts = [*texts[-1:], lines[number]]
                    continue
                cells = _cells(lines[number], separator) if texts else []
                for place, names in enumerate(given or _names(text, separator, len(cells)) for text in texts):
                    if not any(cells[len(names) :]) and (not given or len(cells) >= len(given)):
                        known = sum(is_known(name, options) for name in names[:_CELLS_JUDGED] + names[-_CELLS_JUDGED:])
                        padding = [""] * (len(cells) - len(names))
                        score = (len(cells) > 1, known, separator != SPACES, len(cells), -number, place)
                        candidates.append((score, names + padding, separator, number))
                texts = []
        if not candidates:
            fix = f"of {len(given)} numbers" if given else "of names above numbers; if there is none, give --columns"
            raise InputError(f"its first {MAX_TITLE_LINES} lines have no row {fix}")
        _, names, separator, first = max(candidates)
        return cls([name.strip() for name in names], separator, first, _decimal(lines, first, separator, options))


def _cells(line: str, separator: str) -> list[str]:
    if separator == SPACES:
        return line.split()
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]
    except csv.Error:
        return []


def _names(line: str, separator: str, count: int) -> list[str]:
    """`np.savetxt` puts # before a header, whose separator need not be the data's."""
    bare = (
        line.lstrip("#% ")
        if line.startswith(("#", "%")) and not line[1:].startswith(separator.strip() or ",")
        else line
    )
    names, loose = _cells(bare, separator), re.split(r"[\s,;]+", bare.strip())
    return loose if bare != line and len(names) != count == len(loose) else names


def _is_data(cells: list[str]) -> bool:
    filled = [cell for cell in cells[:_CELLS_JUDGED] if cell]
    return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in filled) > len(filled) - 1 >= 0


def _decimal(lines: list[str], first: int, separator: str, options: LogOptions) -> str:
    if options.decimal:
        return options.decimal
    doubt = ""
    for number, line in enumerate(lines[first:], first + 1):
        for cell in _cells(line, separator):
            if _COMMA_OF_THOUSANDS.fullmatch(cell):
                doubt = doubt or f"row {number}: {cell} may have a decimal comma or a comma of thousands"
            elif _WITH_A_COMMA.fullmatch(cell):
                return ","
            elif _WITH_A_POINT.fullmatch(cell) and not re.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}", cell):
                return "."
    if doubt:
        raise InputError(f"{doubt}; give --decimal , or --decimal .")
    return "."
