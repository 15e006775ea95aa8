"""The two tasks of Embed to Control, as gymnasium envs. Importing this registers them."""

import gymnasium as gym

gym.register("dreamray/Plane-v0", "dreamray.envs.builtin.plane:Plane", max_episode_steps=40)
gym.register("dreamray/PixelPendulum-v0", "dreamray.envs.builtin.pendulum:PixelPendulum", max_episode_steps=100)
