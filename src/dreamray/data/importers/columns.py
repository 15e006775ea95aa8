"""Which of a file's columns or arrays holds what."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dreamray.core.errors import InputError
from dreamray.core.names import matches, named
from dreamray.core.spaces import ONLY_KEY
from dreamray.data.importers.options import NONE, LogOptions

# Consecutive rows by role: `obs:KEY`, `next:KEY`, `label:NAME`, `action`, the single columns, and `row` numbers.
# With `time` comes `spelled`, which says that it was a date or a clock time and no plain number.
Rows = dict[str, np.ndarray]

_NUMBERED = r"(_?(id|idx|index|no|nr|num|number))?"
# For each role, spellings from the surest to the least sure.
_SINGLE = {
    "reward": ("rewards?", "rews?", "r"),
    "terminated": ("(is_?)?(terminateds?|terminals?|terminations?|term)",),
    "truncated": ("(is_?)?(truncateds?|truncations?|trunc|timed?_?outs?|time_?limit_truncated)",),
    "done": ("(is_?)?dones?", "is_?last"),
    "first": ("is_?first|episode_?starts?",),
    "episode": (f"episodes?{_NUMBERED}", f"(eps?|traj|trajectory|rollout){_NUMBERED}"),
    "step": (f"(time_?)?steps?{_NUMBERED}", "t"),
}
_UNIT = r"(_?(s|secs?|seconds|ms|millis|us|ns|utc|gmt|local|iso|unix|epoch))*"
_STAMP = rf"((unix|utc|local|epoch)_?)?(time_?stamps?|date_?times?|time_?date|zeitstempel){_UNIT}"
_DATE = rf"(dates?|datum|fecha){_UNIT}"
_CLOCK = rf"(((unix|utc|local|epoch|wall|clock|sim)_?)*times?|(uhr)?zeit|heure|hora|unix){_UNIT}|epoch_(s|ms|seconds)"
# These are times only if their cells look like times.
_PERHAPS_TIME = (
    "(t|ts|clock|when|day|epoch)" + _UNIT,
    ".*(stamp|date_?time).*|.+_at",
    "(.+_)?(time|date|elapsed)(_.+)?",
)
_NO_CLOCK = re.compile(
    "(^|_)(left|remain|until|to_|limit|duration|delta|since|per_|taken|spent|step|lap|due|birth|ago)"
)
_OBS_STEMS = ("observations?|obs", "states?", "images?|pixels", "[os]")
_ACTION_STEMS = ("actions?|acts?", "[au]")
_NEXT = re.compile(r"^(next|new)_?|_next(?=_|\d|$)|(?<=obs)next")
# Formats that have these put an episode's first or last observation in a row of its own.
_MARKS_OF_OTHER_LAYOUTS = re.compile("is_?first|is_?last|discount")


def plain_name(name: str) -> str:
    """In lower case, without units, and with one kind of separator."""
    return re.sub(r"[\W_]+", "_", re.sub(r"[(\[]\D[^)\]]*[)\]]", "", name).lower()).strip("_")


def is_known(name: str, options: LogOptions) -> bool:
    plain = _NEXT.sub("", plain_name(name))
    usual = [*sum(_SINGLE.values(), ()), *(f"({stem})([_\\d].*)?" for stem in _OBS_STEMS + _ACTION_STEMS)]
    given = ",".join(getattr(options, role, None) or "" for role in (*_SINGLE, "obs", "action", "time")).split(",")
    return any(re.fullmatch(pattern, plain) for pattern in usual) or any(matches(name, p) for p in given if p)


def is_surely_time(name: str) -> bool:
    return any(re.fullmatch(pattern, plain_name(name)) for pattern in (_STAMP, _DATE, _CLOCK))


@dataclass(frozen=True)
class Columns:
    """The names that each role is read from."""

    roles: dict[str, list[str]]
    labels: dict[str, list[str]]
    left_out: list[str]

    @classmethod
    def find(cls, names: list[str], options: LogOptions) -> Columns:
        asked = {role: getattr(options, role, None) for role in ("obs", "next_obs", "action", "time", *_SINGLE)}
        roles = {role: _named(names, text, role) for role, text in asked.items() if text}
        patterns = options.labels.split(",") if options.labels else []
        labels = {plain_name(pattern) or "label": _named(names, pattern, "labels") for pattern in patterns}
        taken = {name for role, found in roles.items() if role != "time" for name in found}
        free = {name: plain_name(name) for name in names if name not in taken}
        following = {name: _NEXT.sub("", plain) for name, plain in free.items() if _NEXT.search(plain)}
        present = {name: plain for name, plain in free.items() if name not in following}
        usual = {role: _first_found(present, spellings) for role, spellings in _SINGLE.items()}
        usual |= {"obs": _family(present, _OBS_STEMS), "action": _family(present, _ACTION_STEMS)}
        roles = usual | {"time": _time(names, (usual | roles)["step"])} | roles
        successors = {plain: name for name, plain in following.items()}
        if "next_obs" not in roles and all(plain_name(name) in successors for name in roles["obs"]):
            roles["next_obs"] = [successors[plain_name(name)] for name in roles["obs"]]
        if not patterns:
            found = {name: re.fullmatch(r"labels?(?:_(.+))?", plain) for name, plain in free.items()}
            labels = {match[1] or "label": [name] for name, match in found.items() if match}
        used = {name for found in (*roles.values(), *labels.values()) for name in found}
        columns = cls({r: found for r, found in roles.items() if found}, labels, [n for n in names if n not in used])
        columns._check(names, options)
        return columns

    @property
    def needed(self) -> list[str]:
        return list(dict.fromkeys(name for found in (*self.roles.values(), *self.labels.values()) for name in found))

    def without(self, role: str) -> Columns:
        rest = Columns({other: names for other, names in self.roles.items() if other != role}, self.labels, [])
        freed = [name for name in self.roles.get(role, []) if name not in rest.needed]
        return Columns(rest.roles, self.labels, self.left_out + freed)

    @property
    def of_values(self) -> list[str]:
        """The names that are needed for more than the time."""
        return self.without("time").needed

    def with_step_as_time(self) -> Columns:
        """For a step column that turns out to hold dates or clock times."""
        dates = [name for name in self.roles.get("time", []) if re.fullmatch(_DATE, plain_name(name))]
        rest = self.without("time")
        roles = rest.without("step").roles | {"time": list(dict.fromkeys(dates + self.roles["step"]))}
        return Columns(roles, self.labels, [name for name in rest.left_out if name not in dates])

    def only_steps(self) -> Columns:
        """Without observations and labels, which are most of a file."""
        return Columns({role: names for role, names in self.roles.items() if "obs" not in role}, {}, [])

    def gather(self, arrays: dict[str, np.ndarray], numbers: np.ndarray) -> Rows:
        """Several columns make one vector. Several arrays of observations stay apart, as keys."""

        def joined(names: list[str], dtype: type = np.float64) -> np.ndarray:
            return np.concatenate([arrays[name].reshape(len(numbers), -1) for name in names], axis=1, dtype=dtype)

        rows, keys = {"row": numbers}, self._keys(lambda name: arrays[name].ndim > 1)
        for role, names in self.roles.items():
            if role in ("obs", "next_obs"):
                prefix = role.removesuffix("_obs")
                parts = zip(keys, map(arrays.get, names), strict=True) if keys else [(ONLY_KEY, joined(names))]
                rows |= {f"{prefix}:{key}": values for key, values in parts if values is not None}
            elif role == "time":
                continue  # Its reader adds it.
            elif role == "action":
                rows[role] = joined(names)
            elif arrays[names[0]].size == len(numbers):
                rows[role] = joined(names)[:, 0]
            else:
                raise InputError(f"{names[0]} has several numbers in a row; name another with --{role}")
        return rows | {f"label:{label}": joined(names, np.float32) for label, names in self.labels.items()}

    def _keys(self, is_array: Callable[[str], bool]) -> list[str]:
        names = self.roles.get("obs", [])
        if not any(map(is_array, names)):
            return []
        keys = [re.sub(rf"^({_OBS_STEMS[0]})[_/.]", "", name, flags=re.IGNORECASE).replace("/", ".") for name in names]
        return [ONLY_KEY] if len(names) == 1 else keys

    def _check(self, names: list[str], options: LogOptions) -> None:
        others = ",".join(name for name in self.left_out if name)
        for role in ("obs", "action", "reward"):
            if role not in self.roles and (role == "obs" or not getattr(options, role)):
                without = "" if role == "obs" else f", or give --{role} none"
                choices = f", from {others:.300}" if others else ""
                raise InputError(f"nothing is named like {role}; name it with --{role}{choices}{without}")
        counts = Counter(names)
        if twice := [name for name in self.of_values if counts[name] > 1]:
            raise InputError(f"two columns are named {twice[0]!r}; rename one, or name them all with --columns")
        for role in _SINGLE:
            if len(found := self.roles.get(role, [])) > 1:
                raise InputError(f"{' and '.join(found)} could each be the {role}; name one with --{role}")
        if len(self.roles.get("time", [])) > 2:
            raise InputError("--time takes one column, or a date's and a clock time's")
        if len(self.roles.get("next_obs", self.roles["obs"])) != len(self.roles["obs"]):
            raise InputError("--next-obs must name as many columns as the observation has")
        marks = [name for name in names if _MARKS_OF_OTHER_LAYOUTS.fullmatch(plain_name(name))]
        if marks and not options.layout:
            raise InputError(
                f"with {marks[0]}, a row's action may follow its observation or lead to it; "
                "give --layout rlds, --layout dreamer or --layout steps"
            )


def _named(names: list[str], text: str, role: str) -> list[str]:
    return [] if text.lower() == NONE else named(names, text.split(","), f"--{role.replace('_', '-')}")


def _first_found(plain_names: dict[str, str], spellings: tuple[str, ...]) -> list[str]:
    found = ([name for name, plain in plain_names.items() if re.fullmatch(each, plain)] for each in spellings)
    return next(filter(None, found), [])


def _time(names: list[str], step: list[str]) -> list[str]:
    """One column, or a date's and a clock time's. It may have another role too."""
    plain = {name: plain_name(name) for name in names}
    stamp, date, clock = (_first_found(plain, (pattern,))[:1] for pattern in (_STAMP, _DATE, _CLOCK))
    others = {name: text for name, text in plain.items() if name not in step and not _NO_CLOCK.search(text)}
    return stamp or date + clock or _first_found(others, _PERHAPS_TIME)[:1]


def _family(plain_names: dict[str, str], stems: tuple[str, ...]) -> list[str]:
    """Numbered names in their order, or the stem alone, or else all that begin with it: never action_prob too."""
    for stem in stems:
        if numbered := _first_found(plain_names, (rf"({stem})_?\d+(_\d+)*",)):
            return sorted(numbered, key=lambda name: [int(digits) for digits in re.findall(r"\d+", plain_names[name])])
        if others := _first_found(plain_names, (stem, f"({stem})_.+")):
            return others
    return []
