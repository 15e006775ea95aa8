"""Telling a spreadsheet's rows of totals and averages from steps."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from pyarrow import compute

_SUMS = (
    r"(grand|sub|sous)?[ -]?tota(l|ls|le|les|al|ux)|sums?|suma|somme|somma|soma|(gesamt|zwischen|end)?summe"
    r"|(ins)?gesamt|(gesamt|teil)ergebnis|Σ|∑|合计|总计|合計|Итого"
)
# These may as well be the values of a column of words, as in poor, average, good.
_STATISTICS = (
    r"averages?|avg|means?|median|min(imum)?|max(imum)?|std(ev)?|count|overall|summary"
    r"|mittelwert|durchschnitt|ergebnis|moyenne|promedio|Ø"
)
_LABEL = r"(?i)^\W*(.*[ :])?({})([ :(].*)?\W*$"
# Each label in ASCII has one of these letters, and no number, ISO date, true or false has.
_KEY_BYTES = b"dgmoDGMO"
# How many cells must have added up before chance is ruled out.
_CONVINCING_TERMS = 4
_ROUNDING = 0.01
# Among this many rows, a category would not turn up only once, and at the very edge.
_MANY_ROWS = 50


def has_label(texts: pa.Array, words: str = f"{_SUMS}|{_STATISTICS}") -> np.ndarray:
    return _matches(texts, _LABEL.format(words))


def labelled_totals(columns: list[pa.Array]) -> np.ndarray:
    """The rows in which any column says Total or the like."""
    sure, doubtful = np.zeros((2, len(columns[0])), bool)
    for column in filter(_may_have_label, columns):
        if not (labelled := has_label(column)).any():
            continue
        # A word that fills adjacent rows is a name or a category.
        repeated = np.array(compute.equal(column[1:], column[:-1]))
        alone = labelled & ~np.append(repeated, False) & ~np.append(False, repeated)
        is_number, is_word = _matches(column, r"^\W*\d") & ~labelled, _matches(column, r"^\W*[A-Za-z]") & ~labelled
        if is_number.any() and not is_word.any():
            sure |= alone & ~_matches(column, r"(?i)^[\d.,\s]+min\W*$")
            continue
        # A longer text is a note on a step, as in "total loss of grip".
        alone &= ~_matches(column, r"(?i)[a-z]+ [a-z]+ [a-z]+") | _matches(column, r"\w (Total|Average)$")
        is_sum = _matches(column, rf"(?i)^\W*(.*[ :])?({_SUMS})( [(\d].*| ep.*)?\W*$")
        sure |= alone & is_sum
        sure |= alone & ~is_word.any() & _matches(column, r"(?i)^\W*(\S+ )?(average|avg|mean|mittelwert)\W*$")
        if labelled.sum() == 1 and len(column) > _MANY_ROWS:
            sure[[0, -1]] |= alone[[0, -1]] & _matches(column, rf"(?i)^\W*({_STATISTICS})\W*$")[[0, -1]]
        doubtful |= alone
    if (doubtful & ~sure).any():
        blanks = np.array([compute.binary_length(column).to_numpy() == 0 for column in columns])
        never_blank = ~blanks[:, ~doubtful & ~sure & ~blanks.all(0)].any(1)
        sure |= doubtful & (blanks[never_blank].any(0) | _hold_means(columns, doubtful & ~sure, doubtful | sure))
        while (beside := doubtful & ~sure & (np.roll(sure, 1) | np.roll(sure, -1))).any():
            sure |= beside
    return sure


def _hold_means(columns: list[pa.Array], asked: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Which of the rows asked about hold the means of all steps, or of those since the last label, if most do."""
    places = np.flatnonzero(labelled)
    starts, agreeing = np.append(0, places[:-1] + 1), np.zeros((2, len(places)), int)
    for column in columns:
        text = compute.if_else(_matches(column, r"^-?\d+([.,]\d+)?$"), column, b"nan").cast(pa.string())
        values = compute.replace_substring(text, ",", ".").cast(pa.float64()).to_numpy()
        steps = values[~labelled & np.isfinite(values)]
        if len(steps) and np.ptp(steps):
            running = np.append(0, np.nan_to_num(values).cumsum())
            since = (running[places] - running[starts]) / np.maximum(places - starts, 1)
            means = np.stack([np.where(places - starts > 1, since, np.nan), np.full(len(places), steps.mean())])
            agreeing += abs(values[places] - means) <= _ROUNDING * np.ptp(steps)
    found = np.zeros(len(asked), bool)
    found[places] = (agreeing > 1).any(0)
    return found & (2 * found[asked].sum() > asked.sum())


class Sums:
    """Of each column, over all rows but the last."""

    def __init__(self) -> None:
        self.last: dict[str, np.ndarray] = {}
        self._above: dict[str, np.ndarray] = {}  # The sum, the lowest, the highest, and the counts of cells and terms.

    def add(self, arrays: dict[str, np.ndarray]) -> None:
        for name, values in arrays.items():
            values = values.reshape(len(values), -1)
            if name in self.last and self.last[name].shape == values.shape[1:]:
                self._count(name, self.last[name][None])
            else:
                self._above[name] = np.array([[0], [np.inf], [-np.inf], [0], [0]]).repeat(values.shape[1], axis=1)
            self._count(name, values[:-1])
            self.last[name] = values[-1].copy()

    def agree(self, names: Iterable[str]) -> bool:
        """Whether each cell of the last row is blank, or else the sum or the mean of those above it."""
        for name in names:
            (total, low, high, cells, _), last = self._above[name], self.last[name]
            slack = _ROUNDING * np.maximum(abs(total), np.maximum(high - low, 0))
            is_mean = abs(last * cells - total) <= slack
            if not (np.isnan(last) | (abs(last - total) <= slack) | is_mean).all():
                return False
        return True

    def convince(self, names: Iterable[str], looks_like_a_step: bool) -> bool:
        """A sum within its column's range may be chance, and so may a sum of few terms."""
        terms: dict[float, float] = {}
        for name in names:
            (_, low, high, _, count), last = self._above[name], self.last[name]
            stands_out = ((last < low) | (last > high)) & (count > 1)
            terms |= zip(abs(last[stands_out]), count[stands_out] - 1, strict=True)
        return sum(terms.values()) >= (_CONVINCING_TERMS if looks_like_a_step else 1)

    def is_first_blank(self, name: str) -> bool:
        """Whether the last row is blank in a column that is as full as any above it."""
        fullest = max(above[3].max() for above in self._above.values())
        return bool(np.isnan(self.last[name]).any() and self._above[name][3].min() == fullest)

    def _count(self, name: str, values: np.ndarray) -> None:
        above, known = self._above[name], np.isfinite(values)
        above[0] += values.sum(0, where=known)
        above[1] = np.minimum(above[1], values.min(0, where=known, initial=np.inf))
        above[2] = np.maximum(above[2], values.max(0, where=known, initial=-np.inf))
        above[3] += known.sum(0)
        above[4] += (known & (values != 0)).sum(0)


def _may_have_label(column: pa.Array) -> bool:
    """This is much faster than matching each cell."""
    data = bytes(column.buffers()[2] or b"")
    return not data.isascii() or any(byte in data for byte in _KEY_BYTES)


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return np.array(compute.match_substring_regex(texts, pattern))
