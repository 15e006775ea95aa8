"""The manual's tables, from stored results. Each stands between `<!-- table NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Callable
from functools import partial
from statistics import mean, median

from measurements import HELD_OUT, TASKS, TUNED_ON
from stored import ROOT, Row, grouped, newest, origins, published, runs

PAGES = [ROOT / "README.md", ROOT / "docs" / "results.md", ROOT / "docs" / "speed.md"]
MEANS = {
    "states": {"The six tuned on": TUNED_ON, "The other ten": HELD_OUT, "All 16": TASKS["states"]},
    "pixels": {"Mean": TASKS["pixels"]},
}
HEADLINES = {
    "DeepMind Control from states, 16 tasks": TASKS["states"],
    "The ten of them that were not tuned on": HELD_OUT,
    "Hopper, Walker2d, HalfCheetah and Ant": TASKS["bodies"],
    "DeepMind Control from pixels, 3 tasks": TASKS["pixels"],
    "MiniGrid DoorKey-6x6": ["MiniGrid-DoorKey-6x6-v0"],
    "Doom from pixels, by the `take-cover` preset": ["take-cover"],
    "CarRacing from pixels, by the `car-racing` preset": ["car-racing"],
}
FEATURES = [
    *("help", "check", "train mdn_rnn ppo", "train mdn_rnn ppo on Ray", "train on images", "train on logs", "sweep"),
    *("eval vectors", "load vectors", "make_dream_vec vectors", "export vectors to ONNX", "report vectors"),
]

# A table's line: its cells by their headings, and the rows that they were worked out from.
type Line = tuple[dict[str, str], list[Row]]


def markdown(lines: list[Line]) -> str:
    """Commit and CPU get a column only where the lines differ in them."""
    if not lines:
        return "Not measured yet."
    is_mixed = len({origins(rows) for _, rows in lines}) > 1
    cells = [each | ({"Commit": origins(rows)} if is_mixed else {}) for each, rows in lines]
    headings = sorted(dict.fromkeys(heading for each in cells for heading in each), key=lambda name: name == "Commit")
    text = [f"| {' | '.join(headings)} |", "|---" * len(headings) + "|"]
    text += [f"| {' | '.join(each.get(heading, '') for heading in headings)} |" for each in cells]
    return "\n".join(text if is_mixed else [*text, "", f"Commit {origins(lines[0][1])}."])


def number(value: float, beside: float | None = None) -> str:
    """About three digits, or as many decimals as the figure that it stands beside."""
    size = abs(value if beside is None else beside)
    return f"{value:,.{0 if size >= 100 else 1 if size >= 10 else 2}f}"


def minutes(rows: list[Row]) -> str:
    if all("core_minutes" in row for row in rows):
        return f"{mean(row['core_minutes'] for row in rows):.1f}"
    return f"{mean(row['seconds']['total'] for row in rows) / 60:.1f} by the clock"


def task_lines(rows: list[Row], compares: bool = True) -> list[Line]:
    """Seeds share a line only if they share their commit, their CPU and their settings."""
    lines = []
    for seeds in grouped(rows, lambda row: (row["task"], origins([row]), *sorted(row["overrides"]))).values():
        seeds.sort(key=lambda row: row["seed"])
        task, method = seeds[0]["task"], seeds[0]["method"]
        errors = [f" ± {number(row['sem'], row['return'])}" * (len(seeds) <= 3) for row in seeds]
        cells = {
            "Task": task + f" `{method}`" * bool(method),
            "Seeds": ", ".join(str(row["seed"]) for row in seeds),
            "Return": "; ".join(number(row["return"]) + error for row, error in zip(seeds, errors, strict=True)),
            "Real steps": f"{mean(row['real_steps'] for row in seeds):,.0f}",
            "Core-minutes": minutes(seeds),
        }
        others = published([task]) if compares else {}
        if "Human" in others:
            gain = mean(row["return"] for row in seeds) - others["Random"]
            cells["Human-normalised"] = number(gain / (others["Human"] - others["Random"]))
        lines.append((cells | {name: number(score, max(abs(score), 10)) for name, score in others.items()}, seeds))
    return lines


def defaults(rows: list[Row], tasks: list[str]) -> list[Row]:
    found = grouped((row for row in runs(rows) if not row["method"]), lambda row: row["task"])
    return [row for task in tasks for row in found.get(task, [])]


def mean_lines(rows: list[Row], label: str, tasks: list[str]) -> list[Line]:
    """Each task weighs the same. There is no line unless all have been run, since a part would flatter or wrong it."""
    used = defaults(rows, tasks)
    if len(each := grouped(used, lambda row: row["task"]).values()) < len(tasks):
        return []
    score, steps = (mean(mean(row[key] for row in seeds) for seeds in each) for key in ("return", "real_steps"))
    cells = {"Task": label, "Return": number(score), "Real steps": f"{steps:,.0f}", "Core-minutes": minutes(used)}
    return [(cells, used)]


def suite(name: str, rows: list[Row]) -> list[Line]:
    lines = task_lines(defaults(rows, TASKS[name]), compares=name != "presets")
    for label, tasks in MEANS.get(name, {}).items():
        others = {method: number(score) for method, score in published(tasks).items()}
        lines += [(cells | others, used) for cells, used in mean_lines(rows, f"**{label}**", tasks)]
    return lines


def other_runs(rows: list[Row]) -> list[Line]:
    """Whatever no suite shows, so that no stored run is left out."""
    listed = {task for tasks in TASKS.values() for task in tasks}
    return task_lines([row for row in runs(rows) if row["method"] or row["task"] not in listed], compares=False)


def headlines(rows: list[Row]) -> list[Line]:
    lines = []
    for label, tasks in HEADLINES.items():
        others = ", ".join(f"{method} {number(score)}" for method, score in published(tasks).items())
        lines += [(cells | {"Published": others}, used) for cells, used in mean_lines(rows, label, tasks)]
    return lines


def count(rows: list[Row], holds: Callable[[Row], bool]) -> str:
    return f"{sum(map(holds, rows))} of {len(rows)}"


def plants(rows: list[Row]) -> list[Line]:
    lines = []
    found = grouped(newest(rows, "plant", "dither", "steps", "seed"), lambda r: (r["plant"], r["dither"], r["steps"]))
    for (plant, dither, steps), logs in sorted(found.items(), key=lambda item: (-item[0][2], -item[0][1], item[0][0])):
        gains = [row["gain"] for row in logs]
        outside = max(max(row["outside"], row["later_outside"]) for row in logs)
        cells = {
            "Plant, steps, dither": f"{plant}, {steps:,}, {dither:g}%",
            "True gain: median, worst": f"{median(gains):z.1%}, {min(gains):z.1%}",
            "Steps outside the limits, at worst": f"{outside:.2%}",
            "The gain's interval holds": count(logs, lambda row: row["gain_low"] <= row["gain"] <= row["gain_high"]),
            "Its median width, in points": f"{100 * median(row['gain_high'] - row['gain_low'] for row in logs):.0f}",
            "The reward's interval holds": count(logs, lambda row: row["low"] <= row["reward"] <= row["high"]),
            "Copies the log": count(logs, lambda row: row["acts_as_logged"]),
            "Median CPU seconds": f"{median(row['seconds'] for row in logs):.0f}",
        }
        lines.append((cells, logs))
    return lines


def random_logs(rows: list[Row]) -> list[Line]:
    def cells(row: Row) -> dict[str, str]:
        score, seconds = number(row["real_return"]), f"{row['seconds']:,.0f}"
        return {"Env": row["env"], "Seed": str(row["seed"]), "Return": score, "Seconds": seconds}

    return [(cells(row), [row]) for row in newest([row for row in rows if "real_return" in row], "env", "seed")]


def logged_bodies(rows: list[Row]) -> list[Line]:
    names = {"logged": "The logged agent, without noise", "dreamray": "dreamray", "iql": "d3rlpy's IQL"}
    lines = []
    for (env, seed), sides in grouped(newest(rows, "env", "seed", "side"), lambda r: (r["env"], r["seed"])).items():
        cells = {"Env": env, "Seed": str(seed)}
        for row in sides:
            cells[names[row["side"]]] = number(row["return"]) + (
                f" in {row['seconds']:,} s" if "seconds" in row else ""
            )
        lines.append((cells, sides))
    return lines


def faults(rows: list[Row]) -> list[Line]:
    """The script's last line is its summary."""
    summaries = newest([row for row in rows if "cause named" in row], "seed")
    keys = ("seed", "cause named", "half won back", "poor, yet called healthy", "good, and called healthy")
    return [({key.capitalize(): str(row[key]) for key in keys}, [row]) for row in summaries]


def speed(rows: list[Row]) -> list[Line]:
    """A feature's command stands for it, or its Python call if it has none."""
    found = grouped(newest(rows, "Feature", "Through"), lambda row: row["Feature"])
    chosen = [min(found[name], key=lambda row: row["Through"] != "command") for name in FEATURES if name in found]
    return [({key: cell for key, cell in row.items() if key[0].isupper()}, [row]) for row in chosen]


TABLES = {name: partial(suite, name) for name in TASKS} | {
    table.__name__: table for table in (other_runs, headlines, plants, random_logs, logged_bodies, faults, speed)
}


def filled(page: str, rows: list[Row]) -> str:
    def table(found: re.Match[str]) -> str:
        return f"<!-- table {found[1]} -->\n\n{markdown(TABLES[found[1]](rows))}\n\n<!-- end -->"

    return re.sub(r"<!-- table (\w+) -->.*?<!-- end -->", table, page, flags=re.DOTALL)
