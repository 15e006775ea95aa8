"""Envs whose every number is known in advance, and envs that misbehave."""

import contextlib
import ctypes
import json
import os
import signal
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np


class Counting(gym.Env):
    """Shows (t, last action) and pays 10 t + action, so any shift by one step is plain to see."""

    observation_space = gym.spaces.Box(0, 1000, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length=6, ending="terminated", tally=None, prize=0):
        self.length, self.ending, self.tally, self.prize = length, ending, tally, prize
        self.buffer = np.zeros(2, np.float32)  # reused, as some real envs do

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.buffer[:] = 0
        return self.buffer, {}

    def step(self, action):
        assert self.t < self.length, "stepped after its end"
        if self.tally:
            with Path(self.tally).open("a") as file:
                file.write(".")
        reward = 10 * self.t + action
        self.t += 1
        self.buffer[:] = self.t, action
        over = self.t == self.length
        reward += self.prize * over
        return (self.buffer, reward, over and self.ending != "truncated", over and self.ending != "terminated", {})


class Faulty(Counting):
    """Fails on its third step. With `once`, a path, only until that file exists; with `after`, only from then."""

    def __init__(self, fault, once=None, after=None):
        super().__init__()
        self.fault, self.once, self.after = fault, once, after

    def step(self, action):
        obs, reward, *rest = super().step(action)
        if self.t != 3 or (self.once and Path(self.once).exists()) or (self.after and not Path(self.after).exists()):
            return obs, reward, *rest
        if self.once:
            Path(self.once).touch()
        if self.fault == "raise":
            raise ValueError("the gearbox jammed")
        if self.fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        while self.fault == "hang":
            with contextlib.suppress(Exception):  # as a reconnect loop would
                time.sleep(1000)
        if self.fault == "native_hang":
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGALRM})
            ctypes.PyDLL(None).sleep(1000)  # holds the GIL
        return (
            obs * (np.nan if self.fault == "nan_obs" else 1),
            np.nan if self.fault == "nan_reward" else reward,
            *rest,
        )


class Sluggish(Counting):
    """Its steps take 15 ms each, until one episode has ended and left the file `once`."""

    def __init__(self, once, **counting):
        super().__init__(**counting)
        self.once = Path(once)

    def step(self, action):
        time.sleep(0 if self.once.exists() else 0.015)
        if self.t + 1 == self.length:
            self.once.touch()
        return super().step(action)


class Witness(Counting):
    """Notes where each episode is played. With `company`, it waits until so many actors have played one."""

    def __init__(self, log=None, pause=0.0, company=0, **counting):
        super().__init__(**counting)
        self.log, self.pause, self.company = log, pause, company

    def reset(self, *, seed=None, options=None):
        time.sleep(self.pause)
        if self.log:
            ray = sys.modules.get("ray")
            context = ray.get_runtime_context() if ray and ray.is_initialized() else None
            node = context.get_node_id() if context and context.get_actor_id() else None
            seen = {"node": node, "pid": os.getpid(), "gpus": os.environ.get("CUDA_VISIBLE_DEVICES")}
            with Path(self.log).open("a") as file:
                file.write(json.dumps(seen | {"folder": __file__}) + "\n")
            while node and self._actors() < self.company:
                time.sleep(0.05)
        return super().reset(seed=seed)

    def _actors(self):
        return len({seen["pid"] for seen in map(json.loads, Path(self.log).read_text().splitlines()) if seen["node"]})


class Beacon(gym.Env):
    """A light shows on the left or the right of a picture, and naming its side pays 1."""

    observation_space = gym.spaces.Box(0, 255, (24, 32, 3), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._show(), {"side": self.side}

    def step(self, action):
        reward = float(action == self.side)
        self.t += 1
        return self._show(), reward, False, self.t == 10, {"side": self.side} if self.t % 2 else {}

    def _show(self):
        self.side = int(self.np_random.integers(2))
        image = np.full((24, 32, 3), 40, np.uint8)
        image[8:16, 4 + 16 * self.side : 12 + 16 * self.side] = (255, 200, 0)
        return image


class Cue(gym.Env):
    """Shows -1 or 1 at the start, and pays 1 for naming it on the fourth and last step."""

    observation_space = gym.spaces.Box(-1, 4, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.cue = 0, int(self.np_random.integers(2))
        self.state = (self.cue,)
        return np.array([2 * self.cue - 1, 0], np.float32), {}

    def step(self, action):
        self.t += 1
        return np.array([0, self.t], np.float32), float(self.t == 4 and action == self.cue), self.t == 4, False, {}


class Noise(gym.Env):
    """Any spaces, with random observations. Refuses an action outside its space."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return (self.observation_space.sample(), self.np_random.normal(), self.np_random.random() < 0.3, False, {})


class Switchboard(gym.Env):
    """Episodes of one step. Pays 1 for the right dial, 1 for the right switches and up to 1 for the lever."""

    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Dict(
        lever=gym.spaces.Box(0, 10, ()),
        panel=gym.spaces.Tuple([gym.spaces.Discrete(3, start=5), gym.spaces.MultiBinary(2)]),
    )

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        dial, (first, second) = action["panel"]
        return 0, (dial == 6) + (first + 1 - second) / 2 + 1 - action["lever"] / 10, True, False, {}


class Fork(gym.Env):
    """From room 0, a step falls into a pit with chance 1/2, or else leads to room 1 or, three times as often, 2."""

    observation_space = gym.spaces.Discrete(4)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        room = int(self.np_random.choice([1, 2, 3], p=[1 / 8, 3 / 8, 1 / 2]))
        return room, 0.0, room == 3, room != 3, {}


def chatty_cartpole():
    print("hello from Python")
    os.write(1, b"hello from the engine\n")
    return gym.make("CartPole-v1")


class Puck(gym.Env):
    """A force moves a puck along a line, and only its place is seen. It pays nothing; a `glued` one never moves."""

    observation_space = gym.spaces.Box(-20, 20, (1,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, goal=None, glued=False):
        self.goal, self.glued = goal, glued

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.speed = self.np_random.uniform(-4, 4, 1) * bool(options), 0
        return self.place.astype(np.float32), {} if self.goal is None else {"goal": self.goal}

    def step(self, action):
        self.speed = (0.8 * self.speed + 0.2 * action) * (not self.glued)
        self.place = (self.place + self.speed).clip(-20, 20)
        info = {} if self.goal is None else {"is_success": abs(self.place[0] - self.goal[0]) < 0.3}
        return self.place.astype(np.float32), 0.0, False, False, info


class Named(gym.ObservationWrapper):
    """Counting, with a key and a label of any name."""

    def __init__(self, name):
        super().__init__(Counting(ending="truncated"))
        self.name, self.observation_space = name, gym.spaces.Dict({name: Counting.observation_space})

    def observation(self, obs):
        return {self.name: obs}

    def step(self, action):
        *rest, _ = super().step(action)
        return *rest, {self.name: self.env.t}


class Recall(gym.Env):
    """A grid shows one of three categories for a step. Saying four steps later whether it was the middle one pays 1."""

    observation_space = gym.spaces.Box(0, 255, (3, 3, 2), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.cue = 0, int(self.np_random.integers(1, 4))
        return self._show(self.cue), {}

    def step(self, action):
        self.t += 1
        return self._show(0), float(self.t == 5 and action == (self.cue == 2)), self.t == 5, False, {}

    def _show(self, cue):
        grid = np.zeros((3, 3, 2), np.uint8)
        grid[self.np_random.integers(3), 0, 0], grid[1, 1, 1] = cue, self.t == 4
        return grid


class Chase(gym.Env):
    """A step moves towards or away from a mark, and pays up to 1 for being near it."""

    observation_space = gym.spaces.Box(-3, 3, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.values = 0, self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.values.copy(), {}

    def step(self, action):
        self.t, self.values[0] = self.t + 1, np.clip(self.values[0] + 0.4 * (action - 0.5), -3, 3)
        return self.values.copy(), max(0, 1 - abs(float(self.values[0] - self.values[1]))), False, self.t == 20, {}


class Gamble(gym.Env):
    """A bet pays 1, but one in seven leads to a state that costs 30. A cold dream never gets there."""

    observation_space = gym.spaces.Discrete(2)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = self.lost = 0
        return 0, {}

    def step(self, action):
        self.t, reward = self.t + 1, -30.0 if self.lost else float(action)
        self.lost = int(action and not self.lost and self.np_random.random() < 1 / 7)
        return self.lost, reward, False, self.t == 20, {}
