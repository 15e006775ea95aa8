import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import dreamray
from dreamray.core.spaces import follow, leaves
from dreamray.envs.config import EnvConfig
from dreamray.envs.spaces import describe_spaces

from helpers import TOYS, random_agent

EVERYTHING = Dict(
    camera=Box(0, 255, (41, 50, 3), np.uint8),
    depth=Box(0, 10, (2, 18, 16)),
    others=Tuple([Discrete(3, start=-1), MultiBinary(2), Box(-1, 1, (2, 2), np.float64)]),
)
BOARDS = Dict(all=EVERYTHING, cells=Box(0, 9, (3, 3, 2), np.uint8), planes=MultiBinary((3, 4)))
E2C = {"kind": "e2c", "habit_weight": 1, "expectation": 0.5}
PANEL = Dict(dials=MultiDiscrete([3, 2], start=[5, 0]), levers=Tuple([Box(-2, 5, (2,)), Box(0, 9, (), np.int32)]))


@pytest.mark.parametrize(
    ("observation", "action", "env", "sections"),
    [
        (EVERYTHING, PANEL, {"action_repeat": 3, "image_size": (16, 32), "crop": (0.1, 1, 0, 0.9)}, {}),
        (Box(-1, 1, (3,)), Discrete(2), {}, {"dynamics": {"kind": "world_machine", "attention": 4}}),
        (Box(-1, 1, (3,)), Box(-1, 1, (2,)), {}, {"dynamics": E2C, "codec": {"frames": 3, "differences": True}}),
        (BOARDS, PANEL, {"image_size": (16, 32)}, {"dynamics": {"kind": "rssm"}, "controller": {"kind": "a2c"}}),
    ],
    ids=["mdn_rnn", "world_machine", "e2c", "rssm"],
)
def test_onnxruntime_gives_the_agents_actions_over_whole_episodes(tmp_path, observation, action, env, sections):
    config = EnvConfig(**env)
    spec = describe_spaces(observation, action, config)
    random_agent(spec, env=config, **{"codec": {"code_size": 4, "channels": 4}} | sections).save(tmp_path / "agent")
    file = dreamray.export_onnx(tmp_path / "agent", tmp_path / "agent.onnx")
    assert str(TOYS.parents[1]).encode() not in file.read_bytes()
    agent, session = dreamray.load(tmp_path / "agent"), onnxruntime.InferenceSession(file)
    observation.seed(0)
    seen = set()
    for _ in range(2):
        agent.reset()
        memory = np.zeros(session.get_inputs()[-1].shape, np.float32)
        for _ in range(40):
            obs = observation.sample()
            feed = {".".join(map(str, ("obs", *r))): np.asarray(follow(obs, r)) for r in leaves(spec.observation)}
            *parts, memory = session.run(None, feed | {"memory": memory})
            exported, own = dict(zip([out.name for out in session.get_outputs()], parts, strict=False)), agent.act(obs)
            for route in leaves(spec.action):
                part = exported[".".join(map(str, ("action", *route)))]
                assert follow(action, route).contains(part)
                np.testing.assert_allclose(part, follow(own, route), atol=5e-3)
            seen.add(str(gym.spaces.flatten(action, own)))
    assert len(seen) > 1
