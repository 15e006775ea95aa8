"""From a plant's log to a controller, scored by the plant's own equations.

    python benchmarks/plant_logs.py building reactor waterworks --seeds 100 101 102
    python benchmarks/plant_logs.py building --dither 0
    python benchmarks/plant_logs.py building --steps 288

The gain and the limits are scored on the log's own days, against the controller that wrote the log. The reward is
scored on four other stretches of that length.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import dreamray

sys.path.append(str(PLANTS_FOLDER := Path(__file__).parents[1] / "experiments" / "plants"))
from plants import PLANTS, Logged, score, write_log


def measure(name: str, seed: int, dither: float, steps: int | None, overrides: list[str], folder: Path) -> dict:
    plant = PLANTS[name]
    logged, steps = Logged(plant, dither, seed=seed), steps or plant.log_steps
    write_log(folder / "plant.csv", plant, logged, steps, seed)
    began = time.process_time()
    columns = {"obs": plant.obs, "exogenous": plant.exogenous, "action": plant.actions, "action_space": "Box(0, 100)"}
    logs = dreamray.import_logs(folder / "plant.csv", folder / "logs", time="timestamp", reward="none", **columns)
    goal = {"reward": f"{PLANTS_FOLDER / 'plants.py'}:{name}", "limits": plant.limits}
    run = dreamray.train(logs, "report=false", *overrides, out=folder / "run", quiet=True, **goal)
    seconds, agent, found = time.process_time() - began, dreamray.load(run), run.result.estimate
    (reward, outside), (before, _) = (score(plant, each, steps, range(seed, seed + 1)) for each in (agent, logged))
    later, later_outside = score(plant, agent, steps, range(10_000 + 4 * seed, 10_004 + 4 * seed))
    figures = {
        "gain": (reward - before) / abs(before),
        "outside": outside,
        "reward": later,
        "later_outside": later_outside,
    }
    return {"plant": name, "seed": seed, "dither": dither, "steps": steps, "seconds": round(seconds)} | {
        key: round(value, 4) if isinstance(value, float) else value
        for key, value in (figures | found.model_dump(exclude={"reason", "experiment"})).items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", help="plants, by default all, and key=value settings")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(100, 110))
    parser.add_argument("--dither", type=float, default=2.0, help="the deviation of noise on logged actions, in %%")
    parser.add_argument("--steps", type=int, help="of the log; default: 2,880")
    parser.add_argument("--out", type=Path, help="a file of JSON lines to add each result to")
    arguments = parser.parse_args()
    overrides = [word for word in arguments.words if "=" in word]
    for name in [word for word in arguments.words if "=" not in word] or PLANTS:
        for seed in arguments.seeds:
            with tempfile.TemporaryDirectory() as folder:
                line = json.dumps(measure(name, seed, arguments.dither, arguments.steps, overrides, Path(folder)))
            print(line, flush=True)
            if arguments.out:
                with arguments.out.open("a") as file:
                    print(line, file=file)


if __name__ == "__main__":
    main()
