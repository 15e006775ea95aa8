"""Small envs to plant faults in. The first have rare chance events, which a cold dream leaves out."""

import gymnasium as gym
import numpy as np


class Dodge(gym.Env):
    """Rocks fall down four lanes, each from a chance of 0.12 a step. Being hit ends the episode."""

    observation_space = gym.spaces.Box(0, 255, (16, 16, 3), np.uint8)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.things, self.lane, self.steps = np.zeros((4, 4), bool), int(self.np_random.integers(4)), 0
        return self.draw(), {}

    def step(self, action):
        met = self.move(action, self.np_random.random(4) < 0.12)
        return self.draw(), 1.0, met, self.steps == 50, {}

    def move(self, action, new):
        self.things, self.steps = np.vstack([new, self.things[:-1]]), self.steps + 1
        self.lane = int(np.clip(self.lane + action - 1, 0, 3))
        return bool(self.things[-1, self.lane])

    def draw(self):
        cells = np.zeros((4, 4, 3), np.uint8)
        cells[self.things, 0], cells[-1, self.lane, 1:] = 255, 255
        return cells.repeat(4, 0).repeat(4, 1)


class Catch(Dodge):
    """The same lanes, with one fruit on 3 steps of 10. Catching it pays 1, and nothing ends."""

    def step(self, action):
        met = self.move(action, (np.arange(4) == self.np_random.integers(4)) & (self.np_random.random() < 0.3))
        return self.draw(), float(met), False, self.steps == 40, {}


class Ledge(gym.Env):
    """Steps pay more the nearer they are to an edge at 1. One step in 8 has a gust of 0.5 towards it.

    The fall comes a step after the edge is crossed, so only a dream with gusts in it shows the danger.
    """

    observation_space = gym.spaces.Box(-2, 2, (2,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.drift, self.steps = self.np_random.uniform(-1, 0.5), self.np_random.uniform(-1, 1), 0
        return np.array([self.place, self.drift], np.float32), {}

    def step(self, action):
        falls, gust = self.place >= 1, 0.5 * (self.np_random.random() < 1 / 8)
        self.place = max(-1.0, self.place + 0.5 * float(action[0]) + 0.2 * self.drift + gust)
        self.drift, self.steps = float(np.clip(self.drift + self.np_random.normal(0, 0.1), -1, 1)), self.steps + 1
        reward = max(0.0, 0.5 + self.place) * (self.place < 1)
        return np.array([min(self.place, 2), self.drift], np.float32), reward, falls, self.steps == 50, {}


class Storm(gym.Env):
    """Working pays 1, and sheltering nothing. One step in 10 shows a warning, and working then ends the episode."""

    observation_space = gym.spaces.Discrete(2)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.warning, self.steps = 0, 0
        return self.warning, {}

    def step(self, action):
        struck = bool(action and self.warning)
        self.warning, self.steps = int(self.np_random.random() < 0.1), self.steps + 1
        return self.warning, float(action), struck, self.steps == 50, {}


class Glider(gym.Env):
    """A mass on a plane is pushed towards a mark, and pays more the nearer it is."""

    observation_space = gym.spaces.Box(-3, 3, (4,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.speed, self.steps = self.np_random.uniform(-2, 2, 2), np.zeros(2), 0
        return self.look(), {}

    def step(self, action):
        self.speed = 0.9 * self.speed + 0.08 * np.clip(action, -1, 1) + self.np_random.normal(0, 0.005, 2)
        self.place, self.steps = np.clip(self.place + self.speed, -3, 3), self.steps + 1
        return self.look(), float(np.exp(-np.linalg.norm(self.place - 0.5))), False, self.steps == 40, {}

    def look(self):
        return np.array([*self.place, *self.speed], np.float32)


class Boiler(gym.Env):
    """A burner with three settings and a lag must match a wandering demand. Too much or too little pressure ends it."""

    observation_space = gym.spaces.Box(-3, 3, (3,), np.float32)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.values, self.steps = self.np_random.uniform(-0.3, 0.3, 3), 0
        return self.values.astype(np.float32), {}

    def step(self, action):
        pressure, heat, demand = self.values
        heat += 0.4 * (action - 1 - heat)
        demand = 0.95 * demand + self.np_random.normal(0, 0.05)
        self.values, self.steps = np.array([1.05 * pressure + 0.25 * (heat - demand), heat, demand]), self.steps + 1
        return self.values.astype(np.float32), 1.0, bool(abs(self.values[0]) > 1), self.steps == 60, {}


class Follow(gym.Env):
    """A lamp moves between four lanes, and each step under it pays 1."""

    observation_space = gym.spaces.Box(0, 255, (16, 16, 3), np.uint8)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.lamp, self.lane), self.steps = self.np_random.integers(4, size=2), 0
        return self.draw(), {}

    def step(self, action):
        self.lane, self.steps = int(np.clip(self.lane + action - 1, 0, 3)), self.steps + 1
        reward = float(self.lane == self.lamp)
        self.lamp = self.np_random.integers(4) if self.np_random.random() < 0.15 else self.lamp
        return self.draw(), reward, False, self.steps == 30, {}

    def draw(self):
        cells = np.zeros((4, 4, 3), np.uint8)
        cells[0, self.lamp, :2], cells[-1, self.lane, 2] = 255, 255
        return cells.repeat(4, 0).repeat(4, 1)


class Ring(gym.Env):
    """Eight rooms in a ring, of which two pay. One move in ten goes the other way."""

    observation_space = gym.spaces.Discrete(8)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room, self.steps = int(self.np_random.integers(8)), 0
        return self.room, {}

    def step(self, action):
        way = -1 if self.np_random.random() < 0.1 else 1
        self.room, self.steps = int(self.room + way * (action - 1)) % 8, self.steps + 1
        return self.room, {2: 1.0, 6: 0.2}.get(self.room, 0.0), False, self.steps == 25, {}
