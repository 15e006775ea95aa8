"""What the numbers and choices of some well-known envs mean, by how their ids begin."""

from dataclasses import dataclass

LEFT, RIGHT, UP, DOWN = "ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown"


@dataclass(frozen=True)
class Known:
    obs: tuple[str, ...] = ()
    choices: tuple[tuple[str, str], ...] = ()
    """The name and the key of each. One with no key is played while no other is held."""
    numbers: tuple[tuple[str, str, str], ...] = ()
    """The name of each, and the keys that push it down and up. A pedal has no first key, and rests at its lowest."""


_PUSHES = (("left", LEFT), ("none", ""), ("right", RIGHT))
_KNOWN = {
    "CartPole": Known(("cart position", "cart velocity", "pole angle", "pole angular velocity"), _PUSHES[::2]),
    "Pendulum": Known(("cos angle", "sin angle", "angular velocity"), numbers=(("torque", LEFT, RIGHT),)),
    "MountainCar": Known(("position", "velocity"), _PUSHES, (("force", LEFT, RIGHT),)),
    "Acrobot": Known(("cos angle 1", "sin angle 1", "cos angle 2", "sin angle 2", "velocity 1", "velocity 2")),
    "LunarLander": Known(
        ("x", "y", "x velocity", "y velocity", "angle", "angular velocity", "left leg", "right leg"),
        (("none", ""), ("left", LEFT), ("main", UP), ("right", RIGHT)),
    ),
    "FrozenLake": Known(choices=(("left", LEFT), ("down", DOWN), ("right", RIGHT), ("up", UP))),
    "VizdoomTakeCover": Known(choices=(("stay", ""), ("right", RIGHT), ("left", LEFT))),
    "CarRacing": Known(numbers=(("steering", LEFT, RIGHT), ("gas", "", UP), ("brake", "", DOWN))),
    "dreamray/Plane": Known(numbers=(("down", UP, DOWN), ("right", LEFT, RIGHT))),
}


def known(env_id: str) -> Known:
    return next((meanings for start, meanings in _KNOWN.items() if env_id.startswith(start)), Known())
