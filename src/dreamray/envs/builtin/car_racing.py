"""CarRacing with the same frames and returns, and less drawing, which is nearly all of its cost."""

import math
from typing import Any, cast

import gymnasium as gym

from dreamray.envs import api

# From the car to the window's farthest corner, in pixels; and the longest side of a road tile or patch of grass.
_VIEW_PIXELS, _LONGEST_SHAPE = 790, 25


def is_car_racing(env: gym.Env) -> bool:
    kind = type(env.unwrapped)
    return (kind.__module__, kind.__name__) == ("gymnasium.envs.box2d.car_racing", "CarRacing")


class CarRacingEngine(gym.Wrapper):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._game = game = cast(Any, env.unwrapped)
        self.can_hold = api.has_only_plain_wrappers(env) and env.render_mode != "human"
        self._draw_polygon, game._draw_colored_polygon = game._draw_colored_polygon, self._draw_if_near
        self._draw_road, game._render_road = game._render_road, self._look_around

    def hold(self, action: Any, times: int) -> api.Held:
        """`times` steps, drawing only the last."""
        game, scores = self._game, []
        game._render = lambda mode: scores.append(game.reward)
        try:
            held = api.hold(self.env, action, times)
        finally:
            del game._render
        # The dashboard shows the score from before the step's cost.
        score, game.reward = game.reward, scores[-1]
        game.state, game.reward = game._render("state_pixels"), score
        return held._replace(obs=game.state)

    def _look_around(self, zoom: float, *view: Any) -> None:
        game, road = self._game, self._game.road_poly
        self._car, self._reach = tuple(game.car.hull.position), _VIEW_PIXELS / zoom + _LONGEST_SHAPE
        game.road_poly = [tile for tile in road if math.dist(tile[0][0], self._car) < self._reach]
        self._draw_road(zoom, *view)
        game.road_poly = road

    def _draw_if_near(self, surface: Any, corners: Any, *how: Any, clip: bool = True) -> None:
        if not clip or math.dist(corners[0], self._car) < self._reach:
            self._draw_polygon(surface, corners, *how, clip=clip)
