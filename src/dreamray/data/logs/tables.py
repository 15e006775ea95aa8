"""Streaming a CSV or TSV file with one row per step."""

import contextlib
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

from dreamray.core.errors import InputError, describe
from dreamray.data.logs.columns import Columns, Rows
from dreamray.data.logs.header import SPACES, Header
from dreamray.data.logs.options import LogOptions

MAX_ROW_BYTES = 2**21
_WORDS = {
    **dict.fromkeys(["true", "t", "yes", "y", "wahr", "vrai", "verdadero"], 1.0),
    **dict.fromkeys(["false", "f", "no", "n", "falsch", "faux", "falso"], 0.0),
    **dict.fromkeys(["", "na", "n/a", "#n/a", "none", "null", "-"], math.nan),
}
# What Python prints around an array that was saved in one cell.
_AROUND_A_LIST = r"array|tensor|dtype=[\w.]+|np\.\w+|[\[\](),;]"


class Table:
    """Rows are numbered as a spreadsheet numbers them."""

    def __init__(self, path: Path, options: LogOptions) -> None:
        self._path, self._encoding = path, options.encoding
        with self._reading(), pa.input_stream(path) as stream:
            text = io.TextIOWrapper(stream, self._encoding).read(MAX_ROW_BYTES).removeprefix("\ufeff")
        if "\0" in text:
            raise InputError("it is not UTF-8 text; save it as CSV in UTF-8, or give --encoding")
        self._header = Header.find(text.split("\n"), options)
        self.columns = Columns.find(self._header.names, options)

    def __iter__(self) -> Iterator[Rows]:
        [episode] = self.columns.roles.get("episode", [""])
        with self._reading():
            for cells, numbers in self._batches():
                filled = np.any([compute.binary_length(column).to_numpy() > 0 for column in cells.values()], axis=0)
                if filled.any():
                    arrays = {
                        name: _marks(column) if name == episode else self._values(column, name, numbers)
                        for name, column in cells.items()
                    }
                    yield self.columns.gather({name: v[filled] for name, v in arrays.items()}, numbers[filled])

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (UnicodeError, LookupError) as error:
            raise InputError(f"it is not {self._encoding} text; save it as CSV in UTF-8, or give --encoding") from error
        except pa.ArrowInvalid as error:
            hint = "give --encoding" if "UTF8" in str(error) else f"a row may have {MAX_ROW_BYTES:,} bytes"
            raise InputError(f"it cannot be read as a table ({describe(error):.200}); {hint}") from error

    def _batches(self) -> Iterator[tuple[dict[str, pa.Array], np.ndarray]]:
        """The trimmed cells of the columns needed, and their rows' numbers."""
        header, skipped, ragged = self._header, list[int](), list[InputError]()
        by_name = {name: place for place, name in enumerate(header.names)}
        places, spaced = {name: by_name[name] for name in self.columns.needed}, header.separator == SPACES

        def skip_if_empty(row: csv.InvalidRow) -> str:
            skipped.append(row.number)
            if re.match(r"[^#]*\w", row.text):
                ragged.append(self._ragged(row.number, row.actual_columns))
                return "error"
            return "skip"

        # Runs of spaces are no separator to a CSV reader, so such a line is read as one cell.
        read = ["0"] if spaced else list(map(str, places.values()))
        all_names = read if spaced else list(map(str, range(len(header.names))))
        reading = csv.ReadOptions(
            use_threads=False,
            block_size=MAX_ROW_BYTES,
            skip_rows=header.lines,
            column_names=all_names,
            encoding=self._encoding,
        )
        parsing = csv.ParseOptions(
            delimiter="\x1f" if spaced else header.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=skip_if_empty,
        )
        converting = csv.ConvertOptions(column_types=dict.fromkeys(read, pa.string()), include_columns=read)
        last = header.lines
        try:
            for batch in csv.open_csv(self._path, reading, parsing, converting):
                skipped[:] = [number for number in skipped if number > last]
                candidates = np.arange(last + 1, last + 1 + len(batch) + len(skipped))
                numbers = candidates[~np.isin(candidates, skipped)][: len(batch)]
                last = int(numbers[-1]) if len(batch) else last
                columns = list(map(compute.utf8_trim_whitespace, batch.columns))
                if spaced:
                    yield self._split_at_spaces(columns[0], places, numbers)
                else:
                    yield dict(zip(places, columns, strict=True)), numbers
        except pa.ArrowInvalid as error:
            raise (ragged[0] if ragged else error) from None

    def _split_at_spaces(
        self, lines: pa.Array, places: dict[str, int], numbers: np.ndarray
    ) -> tuple[dict[str, pa.Array], np.ndarray]:
        has_data = compute.match_substring_regex(lines, "^[^#]")
        cells, numbers = compute.utf8_split_whitespace(lines.filter(has_data)), numbers[np.array(has_data)]
        counts = compute.list_value_length(cells).to_numpy()
        if len(wrong := np.flatnonzero(counts != len(self._header.names))):
            raise self._ragged(numbers[wrong[0]], counts[wrong[0]])
        return {name: compute.list_element(cells, place) for name, place in places.items()}, numbers

    def _ragged(self, row: int, count: int) -> InputError:
        return InputError(
            f"row {row} has {count} cell(s) and the header has {len(self._header.names)}; mend or delete it"
        )

    def _values(self, cells: pa.Array, name: str, numbers: np.ndarray) -> np.ndarray:
        """NaN for a blank. A cell may hold a list."""
        decimal = self._header.decimal
        with contextlib.suppress(pa.ArrowInvalid):
            _plain_numbers(cells[:16], decimal)  # failing is slow for each cell
            return _plain_numbers(cells, decimal)
        if not compute.any(compute.match_substring(cells, "[")).as_py():
            return _typed_numbers(cells, decimal, name, numbers)
        bare = compute.utf8_trim_whitespace(compute.replace_substring_regex(cells, _AROUND_A_LIST, " "))
        filled = compute.binary_length(bare).to_numpy() > 0
        lists, numbers = compute.utf8_split_whitespace(bare.filter(filled)), numbers[filled]
        counts = compute.list_value_length(lists).to_numpy()
        width = counts[0] if len(counts) else 1
        if len(wrong := np.flatnonzero(counts != width)):
            raise InputError(f"row {numbers[wrong[0]]}: {name} has {counts[wrong[0]]} numbers, not {width}; mend it")
        try:
            flat = _plain_numbers(lists.flatten(), ".")
        except pa.ArrowInvalid:
            flat = _typed_numbers(lists.flatten(), ".", name, numbers.repeat(width))
        values = np.full((len(cells), width), np.nan)
        values[filled] = flat.reshape(-1, width)
        return values


def _marks(cells: pa.Array) -> np.ndarray:
    """A number for each distinct text, the same throughout a file."""
    coded = cells.dictionary_encode()
    marks = [hash(text) >> 11 if text else math.nan for text in coded.dictionary.to_pylist()]
    return np.array(marks, np.float64)[coded.indices.to_numpy()]


def _plain_numbers(cells: pa.Array, decimal: str) -> np.ndarray:
    if decimal == ",":  # a point is then a mark of thousands, or a mistake
        cells = compute.replace_substring(compute.replace_substring(cells, ".", "?"), ",", ".")
    cells = compute.if_else(compute.equal(cells, ""), None, cells)
    return compute.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)


def _typed_numbers(cells: pa.Array, decimal: str, name: str, numbers: np.ndarray) -> np.ndarray:
    """The slow way, once for each distinct text: words, and numbers in groups of three digits."""
    coded, values = cells.dictionary_encode(), []
    group = "[.\\s']" if decimal == "," else "[,\\s']"
    grouped = re.compile(rf"[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+(\{decimal}\d*)?")
    for place, text in enumerate(coded.dictionary.to_pylist()):
        bare = text.lower().replace("\u2212", "-")
        try:
            if grouped.fullmatch(bare):
                bare = re.sub(group, "", bare)
            values.append(
                _WORDS[bare]
                if bare in _WORDS
                else float(bare.replace(".,".replace(decimal, ""), "?").replace(",", "."))
            )
        except ValueError as error:
            row = numbers[np.argmax(coded.indices.to_numpy() == place)]
            fix = "mend it, or give another --decimal" if re.fullmatch(r"[-+\d.,e]+", bare) else "mend or delete it"
            raise InputError(f"row {row}: {name} is {text!r:.80}, which is not a number; {fix}") from error
    return np.array(values, np.float64)[coded.indices.to_numpy()]
