"""Times every command and Python call, on a small input and on one ten times the usual size, beside a limit.

Each figure comes from a process of its own. A command's time includes its imports, and so does its limit's. Memory
is the peak of the largest process. Words choose rows by name. Needs the minari and onnx extras, and onnxruntime.
"""

import argparse
import contextlib
import functools
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
HEADINGS = ("Feature", "Through", "Inputs", "Seconds", "MB", "Limit", "Its seconds", "Ratio")
CRANE = f"{HERE / 'crane.py'}:make"
BRIEF = "rounds=1 report=false evaluation.checks=0 evaluation.episodes=4 evaluation.selection_episodes=4"
BRIEF += " dynamics.updates=100 controller.ppo.iterations=10 controller.cma.generations=3"
BRIEF += " controller.rllib.steps=8192 controller.ilqr.horizon=10 controller.cma.horizon=20"
BRIEF += " controller.rllib.horizon=20 dynamics.kind=mdn_rnn"

# For Python rows and limits. `setup` is not timed, and `n` is the input's size.
PREAMBLE = f"""
import sys, time
WEIGHTS = 36_555  # of the forecaster
sys.path.append({str(HERE)!r})
def play(steps, pixels=False):
    import crane
    env = crane.make(pixels)
    action = env.action_space.sample()
    for step in range(steps):
        env.step(action) if step % crane.STEPS else env.reset()
def multiply(operations):
    import torch
    square = torch.ones(256, 256)
    for _ in range(int(operations / 2 / 256**3)):
        square @ square
def start_ray():
    from dreamray.platform.session import ray_session
    with ray_session(2, None):
        import ray
        ray.get([ray.remote(lambda: __import__('torch').__name__).remote() for _ in range(2)])
"""
# What a run did, at the speed of the bare env and of large matrix products.
WORK_OF_RUN = """
import json, math, safetensors, tomllib
result, config = json.load(open('out/result.json')), tomllib.load(open('out/config.toml', 'rb'))
with safetensors.safe_open('out/agent.safetensors', 'np') as file:
    sizes = [(key, math.prod(file.get_slice(key).get_shape())) for key in file.keys()]
m, c = (sum(size for key, size in sizes if part in key) for part in ('.dynamics.', '.controller.'))
fit = config['dynamics']
play(result['real_steps'])
multiply(6 * m * fit['updates'] * fit['batch'] * fit['window'] + 2 * (m + c) * result['dream_steps'])
"""


@dataclass(frozen=True)
class Row:
    """`{n}` in the texts is the size. `out` is deleted before each figure."""

    name: str
    sizes: tuple[int, ...]
    unit: str
    limit_name: str
    limit: str
    command: str | None = None
    call: str | None = None
    setup: str = ""
    imports: str = "torch"  # that the command cannot do without
    on_ray: bool = False  # then the limit includes starting one


def rows() -> Iterator[Row]:
    for name, command in {"help": "--help", "presets": "presets", "config error": "train cartpole roundz=1"}.items():
        yield Row(name, (1,), "", "importing pydantic", "pass", command, imports="pydantic.main")
    yield Row("import dreamray", (1,), "", "importing typing", "import typing, difflib", call="import dreamray")
    yield from training_rows()
    yield from data_rows()
    yield from agent_rows()


def training_rows() -> Iterator[Row]:
    growing = {"ppo": "rows={n}", "cma": "population={n}", "rllib": "envs={n}", "ilqr": "plans={n}"}
    sizes = {"ppo": (32, 2560), "cma": (8, 320), "rllib": (16, 640), "ilqr": (1, 30)}
    for dynamics, controller, workers in itertools.product(["mdn_rnn", "world_machine", "e2c"], growing, (0, 2)):
        words = f"{CRANE} {BRIEF} dynamics.kind={dynamics} controller.kind={controller} workers={workers}"
        yield Row(
            f"train {dynamics} {controller}{' on Ray' * bool(workers)}",
            sizes[controller],
            growing[controller].partition("=")[0],
            "env and products",
            WORK_OF_RUN,
            f"train {words} collect.steps=500 controller.{growing[controller]} --out out",
            imports={"rllib": "torch, ray.rllib.algorithms.ppo", "cma": "torch, cma"}.get(controller, "torch"),
            on_ray=bool(workers),
        )
    words = f"{CRANE} {BRIEF} workers=0"
    growth = {
        "steps": ((50_000, 500_000), "collect.steps={n}"),
        "episodes": ((5000, 50_000), "env.max_steps=1 collect.steps={n}"),
        "population": ((320, 3200), "controller.kind=cma controller.population={n}"),
    }
    for unit, (counts, setting) in growth.items():
        call = f"dreamray.train(*{f'{words} {setting}'.split()}, out='out', quiet=True)"
        yield Row(f"growth in {unit}", counts, unit, "env and products", WORK_OF_RUN, call=call, setup="dreamray.train")
    command = f"train {words} env.kwargs.pixels=true codec.updates=50 collect.steps={{n}} --out out"
    yield Row("train on images", (500, 50_000), "steps", "the env", "play({n}, True)", command)
    command = f"train store-{{n}} {BRIEF} workers=0 --out out".replace(" evaluation.selection_episodes=4", "")
    yield Row("train on logs", (1000, 1_000_000), "rows", "products", WORK_OF_RUN, command)
    call = f"dreamray.check({CRANE!r}, 'workers=0')"
    yield Row("check", (1,), "", "the env", "play(1000)", f"check {CRANE} workers=0", call)
    call, limit = "dreamray.sweep('sweep-{n}.toml', out='out', quiet=True)", "play({n} * 5200)"
    yield Row(
        "sweep",
        (2, 20),
        "trials",
        "Ray and the env",
        limit,
        "sweep sweep-{n}.toml --out out",
        imports="torch, ray.tune",
        on_ray=True,
    )
    yield Row("sweep", (2,), "trials", "Ray and the env", limit, call=call, imports="torch, ray.tune", on_ray=True)


def data_rows() -> Iterator[Row]:
    limit = "import pyarrow.csv; pyarrow.csv.read_csv('log-{n}.csv')"
    command, call = "import log-{n}.csv --out out", "dreamray.import_logs('log-{n}.csv', 'out')"
    yield Row("import", (1000, 1_000_000), "rows", "pyarrow's parsing", limit, command, call)
    limit = "import h5py, numpy; file = h5py.File('out.h5', 'w')\n"
    limit += "for k in range({n} // 10): file[f'{{k // 5}}/{{k % 5}}'] = numpy.zeros((50, 2))"
    command, call = "export store-{n} --minari out", "dreamray.export_minari('store-{n}', 'out')"
    yield Row(
        "export to Minari", (1000, 100_000), "rows", "h5py's writing", limit, command, call, imports="torch, minari"
    )
    setup = "import numpy; waves = numpy.sin(numpy.arange({n} * 100).reshape(-1, 100))"
    call, limit = "dreamray.fit_sequences(waves, epochs=1, quiet=True)", "multiply(6 * WEIGHTS * {n} * 96)"
    yield Row("fit_sequences", (32, 10_000), "sequences", "products", limit, call=call, setup=setup)
    setup += "; model = dreamray.fit_sequences(waves[:32], epochs=1, quiet=True)"
    limit = "multiply(2 * WEIGHTS * {n} * 120)"
    yield Row("forecast", (32, 10_000), "sequences", "products", limit, call="model.forecast(waves, 20)", setup=setup)


def agent_rows() -> Iterator[Row]:
    for run in ("vectors", "images"):
        pixels, first = run == "images", f"import crane; obs = crane.make({run == 'images'}).reset(seed=0)[0]"
        limit, call = f"play({{n}} * 50, {pixels})", f"dreamray.evaluate('{run}', {{n}}, quiet=True)"
        yield Row(f"eval {run}", (10, 1000), "episodes", "the env", limit, f"eval {run} --episodes {{n}}", call)
        command = f"eval {run} --episodes {{n}} --workers 2"
        yield Row(f"eval {run} on Ray", (10, 1000), "episodes", "Ray and the env", limit, command, on_ray=True)
        limit = f"import safetensors.torch; safetensors.torch.load_file('{run}/agent.safetensors')"
        yield Row(f"load {run}", (1,), "", "safetensors", limit, call=f"dreamray.load('{run}')")
        setup = f"{first}; agent = dreamray.load('{run}'); graph = Graph('{run}.onnx', obs)"
        call, limit = "for _ in range({n}): agent.act(obs)", "for _ in range({n}): graph.step()"
        yield Row(f"act {run}", (50, 5000), "steps", "onnxruntime", limit, call=call, setup=GRAPH + setup)
        setup = f"dream = dreamray.make_dream('{run}'); dream.reset(); action = dream.action_space.sample()"
        call = "for _ in range({n}): dream.step(action)"
        yield Row(f"make_dream {run}", (50, 5000), "steps", "the env", f"play({{n}}, {pixels})", call=call, setup=setup)
        setup = setup.replace(f"make_dream('{run}')", f"make_dream_vec('{run}', {{n}})")
        call, limit = "for _ in range(50): dream.step(action)", f"play({{n}} * 50, {pixels})"
        yield Row(f"make_dream_vec {run}", (16, 2560), "envs", "the env", limit, call=call, setup=setup)
        limit = "torch.onnx.export(torch.nn.Linear(2, 2).eval(), (torch.ones(1, 2),), 'one.onnx', verbose=False)"
        command, call = f"export {run} --onnx out.onnx", f"dreamray.export_onnx('{run}', 'out.onnx')"
        yield Row(f"export {run} to ONNX", (1,), "", "exporting one layer", limit, command, call)
        limit = "import io, matplotlib.figure as f\n" + CHARTS
        yield Row(f"report {run}", (1,), "", "eight empty charts", limit, f"report {run}", f"dreamray.report('{run}')")
        yield Row(
            f"play {run}",
            (1,),
            "",
            "its imports",
            "pass",
            f"play {run} --no-browser",
            imports="torch, aiohttp.web",
        )
    call = "dreamray.check_dynamics(MdnRnn, MdnRnnConfig())"
    setup = "from dreamray.models.mdn_rnn import MdnRnn, MdnRnnConfig"
    limit = "import torch; torch.nn.LSTM(8, 32)(torch.ones(4, 4, 8))[0].sum().backward()"
    yield Row("check_dynamics", (1,), "", "one LSTM pass", limit, call=call, setup=setup)


CHARTS = (
    "for _ in range(8): (axes := f.Figure().subplots()).plot([0, 1]); axes.figure.savefig(io.BytesIO(), format='svg')"
)
GRAPH = """
import numpy, onnxruntime
class Graph:
    def __init__(self, path, obs):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options)
        kinds = dict(zip(['tensor(float)', 'tensor(int64)', 'tensor(bool)', 'tensor(uint8)'], 'fq?B'))
        shaped = lambda given: [side if isinstance(side, int) else 1 for side in given.shape]
        self.inputs = dict((i.name, numpy.zeros(shaped(i), kinds[i.type])) for i in self.session.get_inputs())
    def step(self):
        self.session.run(None, self.inputs)
"""


def prepare() -> None:
    """The inputs, in the current folder."""
    import numpy as np
    import pyarrow.csv

    import dreamray

    for count in (1000, 100_000, 1_000_000):
        values = np.random.default_rng(0).uniform(-1, 1, (6, count)).round(6)
        columns = dict(zip(["obs_0", "obs_1", "obs_2", "obs_3", "action", "reward"], values, strict=True))
        pyarrow.csv.write_csv(pyarrow.table({"episode": np.arange(count) // 50, **columns}), f"log-{count}.csv")
        dreamray.import_logs(f"log-{count}.csv", f"store-{count}")
    for run, words in {
        "vectors": [],
        "images": ["env.kwargs.pixels=true", "codec.updates=50", "collect.steps=5000"],
    }.items():
        dreamray.train(CRANE, *BRIEF.split(), *words, workers=0, out=run, quiet=True)
        dreamray.export_onnx(run, f"{run}.onnx")
    for trials in (2, 20):
        settings = "\n".join(word.replace("=", " = ") for word in BRIEF.split())
        grid = f"[grid]\ndream.temperature = {np.linspace(0.5, 1.5, trials).tolist()}"
        Path(f"sweep-{trials}.toml").write_text(f"source = '{CRANE}'\n[settings]\n{settings}\n{grid}\n")


def run(arguments: list[str]) -> tuple[float, float, str]:
    """Seconds, megabytes and the output's last line. A server is timed until it gives its address."""
    began = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as child:
        assert child.stdout
        lines = list(itertools.takewhile(lambda line: not line.startswith("the dream is at"), child.stdout))
        if is_server := "play" in arguments:
            child.terminate()
        _, status, usage = os.wait4(child.pid, 0)
    if status and not (is_server and not lines) and "roundz=1" not in arguments:
        raise SystemExit("".join(lines[-20:]))
    return time.perf_counter() - began, usage.ru_maxrss / 1024, "".join(lines[-1:])


def time_code(setup: str, code: str) -> tuple[float, float]:
    timed = f"began = time.perf_counter()\n{code}\nprint(time.perf_counter() - began)"
    _, megabytes, seconds = run(["-c", f"{PREAMBLE}\n{setup}\n{timed}"])
    return float(seconds), megabytes


@functools.cache
def time_start(imports: str, with_ray: bool) -> float:
    return run(["-c", f"{PREAMBLE}\nimport {imports}\n{'start_ray()' * with_ray}"])[0]


def measure(row: Row, size: int, as_command: bool) -> tuple[float, float, float]:
    """Seconds, megabytes and the limit's seconds."""

    def sized(text: str | None) -> str:
        return (text or "").replace("{n}", str(size)).replace("{{", "{").replace("}}", "}")

    subprocess.run(["rm", "-rf", "out"], check=True)
    if as_command:
        seconds, megabytes, _ = run(["-m", "dreamray", *sized(row.command).split()])
        limit = time_start(row.imports, row.on_ray) + time_code(f"import {row.imports}", sized(row.limit))[0]
    else:
        name = sized(row.call).removeprefix("dreamray.").partition("(")[0]
        loaded = f"import dreamray, {row.imports}; getattr(dreamray, {name!r}, None)\n{sized(row.setup)}"
        setup = "" if row.name == "import dreamray" else loaded
        seconds, megabytes = time_code(setup, sized(row.call))
        limit = time_code(setup, "start_ray()\n" * row.on_ray + sized(row.limit))[0]
    return seconds, megabytes, limit


def figures(row: Row, as_command: bool) -> dict[str, str]:
    seconds, megabytes, limits = zip(*(measure(row, size, as_command) for size in row.sizes), strict=True)
    ratios = [own / limit for own, limit in zip(seconds, limits, strict=True)]

    def each(values: Sequence[float], form: str) -> str:
        return " / ".join(format(value, form) for value in values)

    cells = [row.name, "command" if as_command else "Python", f"{each(row.sizes, ',')} {row.unit}" * bool(row.unit)]
    cells += [each(seconds, ".3g"), each(megabytes, ",.0f"), row.limit_name, each(limits, ".2g"), each(ratios, ".1f")]
    return dict(zip(HEADINGS, cells, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="time the rows whose name starts with one of these")
    parser.add_argument("--inputs", type=Path, help="a folder that keeps the inputs from one call to the next")
    parser.add_argument("--json", action="store_true", help="print a JSON line for each row, in place of a table")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.inputs or Path(scratch)).mkdir(exist_ok=True)
        with contextlib.chdir(folder):
            if not Path("sweep-20.toml").exists():
                # A child's peak memory starts at its parent's, so this process stays small.
                run(["-c", f"{PREAMBLE}\nimport everything; everything.prepare()"])
            if not arguments.json:
                print(f"| {' | '.join(HEADINGS)} |\n{'|---' * len(HEADINGS)}|")
            for row in rows():
                if any(row.name.startswith(word) for word in arguments.words or [""]):
                    for as_command in [True] * bool(row.command) + [False] * bool(row.call):
                        cells = figures(row, as_command)
                        print(json.dumps(cells) if arguments.json else f"| {' | '.join(cells.values())} |", flush=True)


if __name__ == "__main__":
    main()
