"""Saying what was understood of an env or of logs."""

from dreamray.core.spaces import EnvSpec, SpaceSpec, leaves
from dreamray.envs.spaces import to_space

Line = tuple[str, str]


def treatments(spec: EnvSpec) -> list[Line]:
    """What each key of the observation, and the action, are to the models."""
    lines = []
    for key, part in spec.parts.items():
        shape = spec.shapes.get(key)
        if shape is None:
            lines.append((f"observation {key}", "left out"))
        else:
            seen = f"an image of {'x'.join(map(str, shape))}" if len(shape) == 3 else _as_vector(part)
            seen = f"a grid of {part.count:,} whole numbers" if key in spec.grid_keys else seen
            lines.append((f"observation {key}", f"{_shown(part)}, as {seen}"))
    return [*lines, ("action", f"{_shown(spec.action)}, as {_as_vector(spec.action)}")]


def printable(text: str) -> str:
    """Users' names may hold anything, so what a terminal would obey is escaped."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def aligned(lines: list[Line]) -> str:
    shown = [list(map(printable, line)) for line in lines]
    width = max(len(title) for title, _ in shown)
    return "\n".join(f"{title:<{width}}  {text}" for title, text in shown)


def size_text(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB" if count >= 1e6 else "under 1 MB"


def duration_text(seconds: float) -> str:
    return (
        f"{seconds / 3600:.1f} h"
        if seconds >= 7200
        else f"{seconds / 60:.0f} min"
        if seconds >= 120
        else f"{seconds:.0f} s"
    )


def _shown(space: SpaceSpec) -> str:
    text = " ".join(str(to_space(space)).split())
    return text if len(text) <= 100 else f"{text[:60]} ... {text[-30:]}"


def _as_vector(space: SpaceSpec) -> str:
    parts = leaves(space).values()
    counts = {"choice": sum(len(p.choices) for p in parts), "number": sum(p.count for p in parts if not p.choices)}
    return " and ".join(f"{count:,} {noun}{'s' * (count > 1)}" for noun, count in counts.items() if count)
