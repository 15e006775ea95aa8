"""Three simulated plants, each with the controller that runs it today and a historian's export of that.

    python experiments/plants/plants.py building plant.csv

Their equations give the true scores of benchmarks/plant_logs.py. A seed fixes weather, prices and noise, whatever the
actions are.
"""

import argparse
import csv
from collections import deque
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, ClassVar

import numpy as np


class Plant:
    """`reward` is as an engineer would write it for dreamray, and scores the true state too."""

    minutes: ClassVar[float]
    obs: ClassVar[tuple[str, ...]]
    exogenous: ClassVar[str]
    actions: ClassVar[tuple[str, ...]]
    limits: ClassVar[dict[str, tuple[float, float]]]
    sensor_noise: ClassVar[tuple[float, ...]]
    log_steps: ClassVar[int] = 2880

    def __init__(self, seed: int) -> None:
        self.rng, self.t = np.random.default_rng(seed), 0

    def truth(self) -> list[float]:
        raise NotImplementedError

    def advance(self, action: np.ndarray) -> None:
        raise NotImplementedError

    @property
    def hour(self) -> float:
        return self.t * self.minutes / 60 % 24


class Pi:
    """With anti-windup, for an action from 0 to 100."""

    def __init__(self, gain: float, integral_gain: float, integral: float) -> None:
        self._gain, self._integral_gain, self._integral = gain, integral_gain, integral

    def __call__(self, error: float) -> float:
        self._integral = min(max(self._integral + self._integral_gain * error, 0), 100)
        return self._gain * error + self._integral


class Logged:
    """A plant's own controller. `dither` is the deviation of noise on its actions, and `steps` moves its set points."""

    def __init__(self, plant: type[Plant], dither: float = 2.0, steps: bool = True, seed: int = 0) -> None:
        self._plant, self._dither, self._steps, self._seed = plant, dither, steps, seed
        self.reset()

    def reset(self) -> None:
        self._rng, self._t = np.random.default_rng([self._seed, 1]), 0
        self._loops = [Pi(*settings) for settings in self._plant.loops]

    def act(self, obs: np.ndarray) -> np.ndarray:
        levels = self._plant.set_points
        level = levels[self._t * len(levels) // self._plant.log_steps % len(levels) * self._steps]
        self._t += 1
        action = self._plant.control(self._loops, obs, level)
        return np.clip(action + self._rng.normal(0, self._dither, len(action)), 0, 100)


def outside(value: Any, low: float, high: float) -> Any:
    return (low - value).clip(0) + (value - high).clip(0)


class Building(Plant):
    """Radiators and walls are hidden, and the valve acts half an hour late. Its set point is fixed."""

    minutes, actions, limits = 15, ("valve",), {"room_temp": (19.5, 24.0)}
    obs = ("room_temp", "outdoor_temp", "solar", "price", "hour_sin", "hour_cos")
    exogenous, sensor_noise = "outdoor_temp,solar,price,hour_*", (0.08, 0.2, 0, 0, 0, 0)
    loops, set_points = ((20, 1.2, 40),), (21.0,)

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.room, self.wall, self.radiator, self.pipe = 21.0, 20.0, 4.0, deque([40.0, 40.0])
        self.front = self.rng.normal(0, 2.5)
        self._weather()

    @staticmethod
    def control(loops: list[Pi], obs: np.ndarray, level: float) -> np.ndarray:
        return np.array([loops[0](level - obs[0])])

    @staticmethod
    def reward(obs: dict, action: dict, next_obs: dict) -> Any:
        """Minus the euros of a step: 10 kW at full valve, and 2 for each kelvin-hour outside the band."""
        return -(obs["price"] * action["valve"] / 10 + 2 * outside(next_obs["room_temp"], 19.5, 24)) / 4

    def truth(self) -> list[float]:
        angle = 2 * np.pi * self.hour / 24
        return [self.room, self.outdoor, self.solar, self.price, np.sin(angle), np.cos(angle)]

    def advance(self, action: np.ndarray) -> None:
        self.pipe.append(action[0])
        supplied, gains = self.pipe.popleft() / 10, 0.3 + 0.004 * self.solar + 0.4 * (17 <= self.hour < 23)
        for _ in range(5):
            to_wall = 1.2 * (self.room - self.wall)
            self.radiator += 0.05 * (supplied - self.radiator) / 0.4
            self.room += 0.05 * (self.radiator + gains - to_wall - 0.15 * (self.room - self.outdoor)) / 2
            self.wall += 0.05 * (to_wall - 0.1 * (self.wall - self.outdoor)) / 20
        self.t += 1
        self._weather()

    def _weather(self) -> None:
        hour = self.hour
        if hour == 0:
            self.clear, self.tariff = self.rng.uniform(0.1, 1), self.rng.uniform(0.85, 1.15)
        self.front = 0.995 * self.front + self.rng.normal(0, 0.25)
        self.outdoor = 3 + self.front + 3.5 * np.sin(2 * np.pi * (hour - 9) / 24)
        self.solar = 400 * self.clear * max(0.0, np.sin(np.pi * (hour - 8) / 8)) * (8 <= hour <= 16)
        self.price = self.tariff * (0.45 if 7 <= hour < 9 or 17 <= hour < 21 else 0.1 if hour < 6 else 0.2)


class Reactor(Plant):
    """A stirred tank in which A turns into B, and B into waste, both faster when hot (Arrhenius).

    Its steam valve is of the equal-percentage kind and acts four steps late, and the analyser lags by three.
    """

    minutes, actions, limits = 5, ("steam",), {"temp": (55.0, 84.0)}
    obs, exogenous = ("temp", "product", "feed_flow", "feed_temp"), "feed_*"
    sensor_noise, loops, set_points = (
        (0.15, 0.004, 0.005, 0.1),
        ((1.2, 0.12, 55),),
        (64, 70, 64, 78, 60, 64, 74, 82, 64, 64),
    )

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.temp, self.a, self.b, self.feed, self.inlet = 64.0, 0.55, 0.38, self.rng.normal(0, 0.1), 0.0
        self.pipe, self.samples = deque([55.0] * 4), deque([self.b] * 4, 4)

    @staticmethod
    def control(loops: list[Pi], obs: np.ndarray, level: float) -> np.ndarray:
        return np.array([loops[0](level - obs[0])])

    @staticmethod
    def reward(obs: dict, action: dict, next_obs: dict) -> Any:
        """The product's worth, less the feed's and the steam's."""
        return obs["feed_flow"] * (10 * next_obs["product"] - 1) - 0.2 * 20 ** (action["steam"] / 100 - 1) * 5

    def truth(self) -> list[float]:
        return [self.temp, self.samples[0], np.exp(self.feed), 25 + self.inlet]

    def advance(self, action: np.ndarray) -> None:
        self.pipe.append(action[0])
        heat, flow = 16 * 20 ** (self.pipe.popleft() / 100 - 1), 0.1 * np.exp(self.feed)
        for _ in range(4):
            made = 0.08 * np.exp((self.temp - 64) / 11) * self.a
            spoilt = 0.008 * np.exp((self.temp - 64) / 8) * self.b
            self.a += (flow * (1 - self.a) - made) / 4
            self.b += (made - spoilt - flow * self.b) / 4
            self.temp += (heat + 8 * made - flow * (self.temp - 25 - self.inlet) - 0.01 * (self.temp - 20)) / 4
        self.samples.append(self.b)
        self.feed = 0.99 * self.feed + self.rng.normal(0, 0.014)
        self.inlet = 0.995 * self.inlet + self.rng.normal(0, 0.2)
        self.t += 1


class Waterworks(Plant):
    """A well's pump fills a basin, a second pump lifts that into a tower, and a main can top the basin up at a price.

    The town draws from the tower. Pumps take more power for each litre when they run fast.
    """

    minutes, actions = 15, ("well_pump", "lift_pump", "main_valve")
    limits: ClassVar = {"basin": (1.0, 5.0), "tower": (2.0, 6.0)}
    obs, exogenous = ("basin", "tower", "demand", "price", "hour_sin", "hour_cos"), "demand,price,hour_*"
    sensor_noise, loops = (0.02, 0.02, 0.5, 0, 0, 0), ((25, 0.8, 40), (25, 0.8, 45))
    set_points = ((3, 4), (3.8, 4), (3, 4.8), (3, 4), (2.2, 3.2), (3, 4))

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.basin, self.tower, self.thirst, self.well = 3.0, 4.0, self.rng.normal(0, 0.08), 40.0
        self._town()

    @staticmethod
    def control(loops: list[Pi], obs: np.ndarray, level: tuple[float, float]) -> np.ndarray:
        return np.array([loops[0](level[0] - obs[0]), loops[1](level[1] - obs[1]), 10 + 10 * (3 - obs[0])])

    @staticmethod
    def reward(obs: dict, action: dict, next_obs: dict) -> Any:
        """Minus the euros of a step."""
        well, lift = action["well_pump"] / 100, action["lift_pump"] / 100
        power = 30 * well * (1 + 0.5 * well**2) + (16 + 2 * obs["tower"]) * lift * (1 + 0.5 * lift**2)
        return -(obs["price"] * power + 0.06 * action["main_valve"]) / 4

    def truth(self) -> list[float]:
        angle = 2 * np.pi * self.hour / 24
        return [self.basin, self.tower, self.demand, self.price, np.sin(angle), np.cos(angle)]

    def advance(self, action: np.ndarray) -> None:
        self.well += 0.6 * (action[0] - self.well)
        lifted, leak = action[1] * (1.1 - 0.025 * self.tower) * (self.basin > 0), 1.5 * np.sqrt(max(self.tower, 0))
        self.basin = min(max(self.basin + (self.well + 0.5 * action[2] - lifted) / 400, 0), 6)
        self.tower = min(max(self.tower + (lifted - self.demand - leak) / 300, 0), 7)
        self.t += 1
        self._town()

    def _town(self) -> None:
        hour = self.hour
        if hour == 0:
            self.tariff = self.rng.uniform(0.8, 1.2)
        self.thirst = 0.98 * self.thirst + self.rng.normal(0, 0.016)
        shape = 25 + 35 * np.exp(-((hour - 7.5) ** 2) / 5) + 28 * np.exp(-((hour - 19) ** 2) / 8) + 10 * (6 < hour < 22)
        self.demand = shape * np.exp(self.thirst)
        self.price = self.tariff * (0.32 if 7 <= hour < 10 or 17 <= hour < 21 else 0.1 if hour < 6 else 0.18)


PLANTS = {"building": Building, "reactor": Reactor, "waterworks": Waterworks}
building, reactor, waterworks = Building.reward, Reactor.reward, Waterworks.reward


def play(kind: type[Plant], controller: Any, steps: int, seed: int) -> Iterator[tuple[np.ndarray, ...]]:
    """The sensors, the action, and the true state before and after each step."""
    plant = kind(seed)
    controller.reset()
    for _ in range(steps):
        before = np.array(plant.truth())
        sensed = (before + plant.rng.normal(0, kind.sensor_noise)).astype(np.float32)
        plant.advance(action := np.clip(np.asarray(controller.act(sensed), float), 0, 100))
        yield sensed, action, before, np.array(plant.truth())


def score(kind: type[Plant], controller: Any, steps: int, seeds: range) -> tuple[float, float]:
    """The true mean reward of a step, and the share of steps outside the limits."""
    played = (step for seed in seeds for step in play(kind, controller, steps, seed))
    _, actions, before, after = map(np.array, zip(*played, strict=True))
    before, after = (dict(zip(kind.obs, each.T, strict=True)) for each in (before, after))
    rewards = kind.reward(before, dict(zip(kind.actions, actions.T, strict=True)), after)
    is_outside = np.any([outside(after[name], *limits) > 0 for name, limits in kind.limits.items()], axis=0)
    return float(rewards.mean()), float(is_outside.mean())


def write_log(path: Path, kind: type[Plant], controller: Any, steps: int, seed: int, start: str = "2026-01-01") -> None:
    """With three outages, and a blank cell in one row of 200."""
    rng = np.random.default_rng([seed, 2])
    lost = {t for first in rng.integers(0, steps, 3) for t in range(first, first + rng.integers(4, 25))}
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["timestamp", *kind.obs, *kind.actions])
        for t, (sensed, action, *_) in enumerate(play(kind, controller, steps, seed)):
            cells = [f"{value:.3f}" for value in sensed] + [f"{value:.1f}" for value in action]
            if rng.random() < 0.005:
                cells[rng.integers(3)] = ""
            if t not in lost:
                table.writerow([datetime.fromisoformat(start) + timedelta(minutes=t * kind.minutes), *cells])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("plant", choices=PLANTS)
    parser.add_argument("file", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chosen = PLANTS[arguments.plant]
    write_log(arguments.file, chosen, Logged(chosen, seed=arguments.seed), chosen.log_steps, arguments.seed)
