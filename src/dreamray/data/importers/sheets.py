"""Streaming the cells of a CSV, TSV or Parquet file, and reading them as numbers or times."""

import contextlib
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv, parquet

from dreamray.core.errors import InputError, describe
from dreamray.data.importers.header import SPACES, Header
from dreamray.data.importers.options import LogOptions
from dreamray.data.importers.times import both_ways, read_times
from dreamray.data.importers.totals import has_label, labelled_totals

MAX_ROW_BYTES = 2**21
_WORDS = {
    **dict.fromkeys(["true", "t", "yes", "y", "wahr", "vrai", "verdadero", "on"], 1.0),
    **dict.fromkeys(["false", "f", "no", "n", "falsch", "faux", "falso", "off"], 0.0),
    **dict.fromkeys(["", "na", "n/a", "#n/a", "none", "null", "-"], math.nan),
}
# What Python prints around an array that was saved in one cell.
_AROUND_A_LIST = r"array|tensor|dtype=[\w.]+|np\.\w+|[\[\](),;]"
_PARQUET_CELLS_AT_ONCE = 2**19


def open_sheet(path: Path, options: LogOptions) -> Sheet:
    return (_Parquet if path.suffix.lower() in (".parquet", ".pq") else Sheet)(path, options)


class Sheet:
    """Rows are numbered as a spreadsheet numbers them."""

    def __init__(self, path: Path, options: LogOptions) -> None:
        self._path, self._encoding, self._date_order = path, options.encoding, options.date_order
        self.totals = 0  # The rows of totals that the last pass dropped.
        self._may_have_labels = True  # Until a whole pass has found none.
        with self.reading():
            self.header = self._find_header(options)

    def _find_header(self, options: LogOptions) -> Header:
        with pa.input_stream(self._path) as stream:
            text = io.TextIOWrapper(stream, self._encoding).read(MAX_ROW_BYTES).removeprefix("\ufeff")
        if "\0" in text:
            raise InputError("it is not UTF-8 text; save it as CSV in UTF-8, or give --encoding")
        return Header.find(text.split("\n"), options)

    def times(self, cells: pa.Array, name: str, numbers: np.ndarray) -> tuple[np.ndarray, bool]:
        """Also whether they are spelled as dates or clock times."""
        with contextlib.suppress(InputError):
            self.values(cells[:16], name, numbers[:16])  # Failing is slow for each cell.
            if (values := self.values(cells, name, numbers)).ndim == 1:
                return both_ways(values), False
        cells = compute.replace_substring_regex(cells, r"^([-\d.,]+) ?(s|sec|ms)$", r"\1")
        is_number = compute.match_substring_regex(cells, rf"^-?\d+(\{self.header.decimal}\d+)?$")
        if 2 * is_number.true_count > len(cells):
            return both_ways(_plain_numbers(compute.if_else(is_number, cells, ""), self.header.decimal)), False
        times = read_times(cells, self._date_order)
        return times, bool(np.isfinite(times).any())

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (UnicodeError, LookupError) as error:
            raise InputError(f"it is not {self._encoding} text; save it as CSV in UTF-8, or give --encoding") from error
        except pa.ArrowInvalid as error:
            hint = "give --encoding" if "UTF8" in str(error) else f"a row may have {MAX_ROW_BYTES:,} bytes"
            raise InputError(f"it cannot be read as a table ({describe(error):.200}); {hint}") from error

    def batches(self, needed: list[str]) -> Iterator[tuple[dict[str, pa.Array], np.ndarray]]:
        """The trimmed cells of the columns needed, and their rows' numbers. Rows labelled as totals are dropped."""
        self.totals = 0
        header, skipped, ragged = self.header, list[int](), list[InputError]()
        by_name = {name: place for place, name in enumerate(header.names)}
        places, spaced = {name: by_name[name] for name in needed}, header.separator == SPACES

        def skip_if_empty(row: csv.InvalidRow) -> str:
            skipped.append(row.number)
            if not re.match(r"[^#]*\w", row.text):
                return "skip"
            if not has_label(pa.array(row.text.split(header.separator))).any():
                ragged.append(self._ragged(row.number, row.actual_columns))
                return "error"
            self.totals += 1
            return "skip"

        # Runs of spaces are no separator to a CSV reader, so such a line is read as one cell.
        all_names = ["0"] if spaced else list(map(str, range(len(header.names))))
        read = all_names if spaced else list(map(str, places.values()))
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
        # Other columns are only searched for labels, so they need not be valid text.
        types = dict.fromkeys(all_names, pa.binary()) | dict.fromkeys(read, pa.string())
        searching = self._may_have_labels or spaced
        converting = csv.ConvertOptions(column_types=types, include_columns=all_names if searching else read)
        last = header.lines
        try:
            for batch in csv.open_csv(self._path, reading, parsing, converting):
                skipped[:] = [number for number in skipped if number > last]
                candidates = np.arange(last + 1, last + 1 + len(batch) + len(skipped))
                numbers = candidates[~np.isin(candidates, skipped)][: len(batch)]
                last = int(numbers[-1]) if len(batch) else last
                columns = batch.columns
                if spaced:
                    columns, numbers = self._split_at_spaces(compute.utf8_trim_whitespace(columns[0]), numbers)
                if not len(numbers):
                    continue
                chosen = [columns[place] for place in places.values()] if searching else columns
                cells = dict(zip(places, map(compute.utf8_trim_whitespace, chosen), strict=True))
                if searching and (totals := labelled_totals([column.view(pa.binary()) for column in columns])).any():
                    self.totals += int(totals.sum())
                    cells, numbers = {name: column.filter(~totals) for name, column in cells.items()}, numbers[~totals]
                yield cells, numbers
            self._may_have_labels = self.totals > 0
        except pa.ArrowInvalid as error:
            raise (ragged[0] if ragged else error) from None

    def _split_at_spaces(self, lines: pa.Array, numbers: np.ndarray) -> tuple[list[pa.Array], np.ndarray]:
        has_data = compute.match_substring_regex(lines, "^[^#]")
        lines, numbers, width = lines.filter(has_data), numbers[np.array(has_data)], len(self.header.names)
        cells = compute.utf8_split_whitespace(lines)
        counts = compute.list_value_length(cells).to_numpy()
        if len(odd := np.flatnonzero(counts != width)):
            if len(wrong := odd[~has_label(lines.take(odd))]):
                raise self._ragged(numbers[wrong[0]], counts[wrong[0]])
            self.totals += len(odd)
            cells, numbers = cells.filter(counts == width), numbers[counts == width]
        return [compute.list_element(cells, place) for place in range(width)], numbers

    def _ragged(self, row: int, count: int) -> InputError:
        return InputError(
            f"row {row} has {count} cell(s) and the header has {len(self.header.names)}; mend or delete it"
        )

    def values(self, cells: pa.Array, name: str, numbers: np.ndarray, words_are_blanks: bool = False) -> np.ndarray:
        """NaN for a blank. A cell may hold a list."""
        decimal = self.header.decimal
        with contextlib.suppress(pa.ArrowInvalid):
            _plain_numbers(cells[:16], decimal)  # failing is slow for each cell
            return _plain_numbers(cells, decimal)
        if words_are_blanks or not compute.any(compute.match_substring(cells, "[")).as_py():
            return _typed_numbers(cells, decimal, name, numbers, words_are_blanks)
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


class _Parquet(Sheet):
    """Its cells are turned into text, so that they mean what they would in a CSV file."""

    def _find_header(self, options: LogOptions) -> Header:
        return Header(parquet.read_schema(self._path).names, ",", 0, options.decimal or ".")

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except pa.ArrowException as error:
            raise InputError(f"it cannot be read as Parquet ({describe(error):.200}); export it again") from error

    def batches(self, needed: list[str]) -> Iterator[tuple[dict[str, pa.Array], np.ndarray]]:
        last = 0
        with parquet.ParquetFile(self._path) as file:
            for batch in file.iter_batches(1 + _PARQUET_CELLS_AT_ONCE // len(needed), columns=needed):
                yield {name: _as_text(batch[name]) for name in needed}, np.arange(last, last := last + len(batch)) + 1


def _as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_nested(column.type):
        column = compute.binary_join_element_wise(
            "[", compute.binary_join(column.cast(pa.list_(pa.string())), " "), "]", ""
        )
    return compute.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))


def _plain_numbers(cells: pa.Array, decimal: str) -> np.ndarray:
    if decimal == ",":  # a point is then a mark of thousands, or a mistake
        cells = compute.replace_substring(compute.replace_substring(cells, ".", "?"), ",", ".")
    cells = compute.if_else(compute.equal(cells, ""), None, cells)
    return compute.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)


def _typed_numbers(
    cells: pa.Array, decimal: str, name: str, numbers: np.ndarray, words_are_blanks: bool = False
) -> np.ndarray:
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
            if words_are_blanks and not re.match(r"[^a-z#]*\d", bare):
                values.append(math.nan)
                continue
            row = numbers[np.argmax(coded.indices.to_numpy() == place)]
            fix = "mend it, or give another --decimal" if re.fullmatch(r"[-+\d.,e]+", bare) else "mend or delete it"
            raise InputError(f"row {row}: {name} is {text!r:.80}, which is not a number; {fix}") from error
    return np.array(values, np.float64)[coded.indices.to_numpy()]
