import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import torch

import dreamray
from dreamray.agents.agent import Agent, AgentSpec
from dreamray.agents.tasks import RealTask
from dreamray.agents.workers import Payload
from dreamray.config.resolve import inspect_env
from dreamray.config.sources import presets
from dreamray.core.spaces import BoxSpec, DiscreteSpec, EnvSpec
from dreamray.envs.config import EnvConfig
from dreamray.envs.making import EnvMaker
from dreamray.envs.pool import EnvPool

TOYS = Path(__file__).with_name("toy_envs.py")
NAMESPACES = ["unshare", "--net", "--pid", "--mount", "--fork", "--mount-proc", "--kill-child"]

SIZED = ("mdn_rnn", "world_machine", "e2c", "rssm", "rssm_machine")

# A whole run in about a second.
TINY = [
    *(
        "workers=0",
        "report=false",
        "device=cpu",
        "threads=1",
        "rounds=2",
        "target_return=inf",
        "collect.steps=200",
        "collect.later_steps=100",
    ),
    *("env.batch=3", "env.max_steps=40"),
    *(f"dynamics.{kind}.{key}=8" for kind in SIZED for key in ("hidden", "head")),
    *("dynamics.batch=8", "dynamics.window=6"),
    *("dynamics.updates=60", "dynamics.later_updates=60"),
    *("controller.cma.population=6", "controller.cma.episodes=3", "controller.cma.generations=3"),
    *("controller.cma.task_rows=6", "controller.cma.horizon=10", "controller.rllib.horizon=10"),
    *(
        "dynamics.mdn_rnn.stem=0",
        "controller.actor_critic.updates=20",
        "controller.actor_critic.horizon=3",
        "controller.actor_critic.later_updates=10",
    ),
    *("controller.mppi.updates=20", "controller.mppi.later_updates=10", "dynamics.mlp.layers=[16]"),
    *("controller.a2c.updates=6", "controller.a2c.later_updates=2", "controller.a2c.batch=8"),
    *("controller.a2c.horizon=3", "controller.a2c.layers=[16]", "dynamics.rssm.stem=8"),
    *("controller.ppo.iterations=12", "controller.ppo.later_iterations=6"),
    *("controller.ppo.rows=16", "controller.ppo.horizon=4", "controller.ppo.layers=[16]"),
    *("controller.ppo.learners=2", "controller.ppo.minibatches=1"),
    *("evaluation.selection_episodes=4", "evaluation.episodes=4", "evaluation.checks=0"),
]
TINY_ENCODER = [
    *("env.image_size=[16,16]", "codec.channels=4"),
    *("codec.updates=60", "codec.later_updates=10", "codec.code_size=4", "codec.batch=8"),
]
# The default model and controller, which are updated several times in a round.
FREQUENT = ["dynamics.kind=mlp", "dynamics.later_updates=4", "collect.every=30"]
ONLINE = ["dynamics.kind=rssm", "dynamics.updates=10", "dynamics.later_updates=2", "dynamics.window=10"]
ONLINE += ["collect.every=40", "codec.updates=0", "codec.later_updates=0"]
GUARDED = ["evaluation.checks=3", "evaluation.check_episodes=2"]
# On top of those, enough to solve the Beacon env.
BEACON = [
    *("rounds=1", "collect.steps=1000", "codec.updates=200", "codec.channels=24", "dynamics.updates=400"),
    *("dynamics.head=32", "dynamics.learning_rate=0.01", "dynamics.features=z", "dynamics.batch=32"),
    *(
        "controller.kind=cma",
        "controller.generations=20",
        "controller.episodes=8",
        "controller.task_rows=256",
        "evaluation.episodes=20",
    ),
]
SWITCHBOARD = ["rounds=1", "dynamics.updates=150", "dynamics.head=32", "dynamics.learning_rate=0.02"]
# Only to see that it runs.
BARELY = ["rounds=1", "collect.steps=30", "dynamics.updates=2", "evaluation.episodes=2"]
BARELY += ["controller.ppo.iterations=1", "controller.cma.generations=1", "evaluation.selection_episodes=2"]


def toy(name):
    return f"{TOYS}:{name}"


def write_own_env(folder):
    """`envs/robot.py:make`, which needs the module beside it and a file by its path from `folder`."""
    (folder / "envs").mkdir(parents=True)
    shutil.copy(TOYS, folder / "envs" / "robot_parts.py")
    (folder / "envs" / "length.txt").write_text("5")
    (folder / "envs" / "robot.py").write_text(
        "from robot_parts import Path, Witness\n"
        "def make(**options):\n"
        "    return Witness(length=int(Path('envs/length.txt').read_text()), **options)\n"
    )
    return folder


def run_ray_example(page, **names):
    """Examples that need a Ray are fenced as `py`, and run by the tests that have one."""
    [code] = re.findall(r"```py\n(.*?)```", (TOYS.parents[1] / "docs" / page).read_text(), re.DOTALL)
    exec(code, names)
    return names


def random_rows(env, episodes):
    """Uniformly random play as a table, with its header."""
    rows = [["episode", *(f"obs_{n}" for n in range(env.observation_space.shape[0])), "action", "reward"]]
    rows[0] += ["terminated", "truncated"]
    env.action_space.seed(0)
    for episode in range(episodes):
        obs, flags = env.reset(seed=episode)[0].copy(), [False]
        while not any(flags):
            action = env.action_space.sample()
            after, reward, *flags, _ = env.step(action)
            rows.append([episode, *obs.tolist(), action.item(), float(reward), *flags])
            obs = after.copy()
    return rows


def write_table(path, rows, separator=","):
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))
    return path


def witnessed(log):
    return [json.loads(line) for line in Path(log).read_text().splitlines()]


def train_tiny(source, out, *overrides, **settings):
    """An env gets the MDN-RNN, which takes every space, unless another model is named."""
    if not (isinstance(source, str) and source in presets()) and "kind" not in settings.get("dynamics", {}):
        overrides = ("dynamics.kind=mdn_rnn", *overrides)
    return fitting(dreamray.train, source, *overrides, out=out, quiet=True, **settings)


def fitting(command, source, *words, base=(*TINY, *TINY_ENCODER), **settings):
    """Calls `train` or `check` with tiny settings, less the shared ones that this run refuses as having no effect."""
    shared, words = {*base, *BARELY, *GUARDED}, [*base, *words]
    while True:
        try:
            return command(source, *words, **settings)
        except dreamray.InputError as error:
            idle = str(error).partition(" would do nothing")[0].split(", ")
            if not (dropped := [word for word in words if word in shared and word.partition("=")[0] in idle]):
                raise
            words = [word for word in words if word not in dropped]


def agent_bytes(run):
    return (Path(run) / "agent.safetensors").read_bytes()


@contextlib.contextmanager
def registered(factory, **options):
    gym.register("Scratch-v0", entry_point=factory, **options)
    try:
        yield "Scratch-v0"
    finally:
        del gym.registry["Scratch-v0"]


def vector_spec(size=3, action=None):
    box = BoxSpec(shape=(size,), dtype="float32", low=(-9,), high=(9,))
    return EnvSpec(observation=box, action=action or DiscreteSpec(n=3), shapes={"obs": (size,)})


def random_agent(spec=None, seed=0, **sections):
    torch.manual_seed(seed)
    defaults = {"env": {"id": "None-v0"}, "codec": {}, "dream": {}}
    sections["controller"] = {"kind": "cma", **sections.get("controller", {})}
    sections["dynamics"] = {"kind": "mdn_rnn", **sections.get("dynamics", {})}
    agent = Agent(AgentSpec(spec=spec or vector_spec(), **defaults | sections))
    agent.first_codes = torch.randn(7, agent.codec.code_size)
    if not agent.follows_goals:
        agent.network.weights.normal_()
    agent.episode_steps.fill_(20)
    return agent


def play(env_id, seeds=(0,), allowance=None, random_share=1.0, **env):
    """Recorded episodes, by the path that a run takes."""
    config = EnvConfig(id=env_id, **env)
    agent = random_agent(inspect_env(config).spec, env=config)
    with contextlib.closing(EnvPool(EnvMaker.find(config))) as pool:
        return RealTask(seeds, None, allowance, random_share, record=True, stickiness=0.9)(pool, Payload(agent))


def behaviour(path, steps=6):
    """A stored agent's first actions in its env's episode 0, and where they lead its dream."""
    agent, config, actions = dreamray.load(path), Agent.load(path).config.env, []
    with contextlib.closing(EnvMaker.find(config)()) as env:
        obs = env.reset(seed=0)[0]
        for _ in range(steps):
            actions.append(agent.act(obs))
            obs = env.step(actions[-1])[0]
    dream = dreamray.make_dream(path, temperature=0)
    dream.reset(seed=0)
    return [*np.ravel(actions).tolist(), *[dream.step(action)[0] for action in actions][-1].tolist()]


def has_namespaces():
    is_able = shutil.which("ip") and shutil.which("unshare") and os.geteuid() == 0
    return is_able and subprocess.run([*NAMESPACES, "true"], capture_output=True).returncode == 0


def start_cli(*arguments, **options):
    command = [sys.executable, "-m", "dreamray", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    return psutil.Popen(command, **pipes | options)


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
