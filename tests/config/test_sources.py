import gymnasium as gym
import pytest

import dreamray
from dreamray import InputError
from dreamray.config.resolve import resolve
from dreamray.config.run import RunConfig
from dreamray.config.sources import parse_overrides, read_settings, read_source
from dreamray.envs.functions import named

from helpers import toy


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e5", 1e5),
        ("10_000", 10_000),
        ("False", False),
        ("cma", "cma"),
        ("'7'", "7"),
        ("[1, 2]", [1, 2]),
        ("a=b", "a=b"),
    ],
)
def test_values_are_read_as_typed(text, value):
    assert parse_overrides([f"env.kwargs.x={text}"]) == {"env": {"kwargs": {"x": value}}}


def test_choices_ignore_letter_case_and_names_do_not():
    config = RunConfig.parse(parse_overrides(["env.id=CartPole-v1", "controller.kind=CMA", "dream.precision=FP32"]))
    assert (config.env.id, config.controller.kind, config.dream.precision) == ("CartPole-v1", "cma", "fp32")


def test_a_config_saved_on_windows_finds_the_env_beside_it(tmp_path):
    (tmp_path / "job.TOML").write_bytes(b'\xef\xbb\xbf[env]\r\nid = "robot.py:make"\r\n')
    assert read_source(str(tmp_path / "job.TOML")) == ("job", {"env": {"id": f"{tmp_path / 'robot.py'}:make"}})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed = ", "line 1|end of document"),
        ("#" * 2_000_000, "limit"),
        ("x = " + "[" * 5000, "nests"),
        ("a" + ".a" * 50 + "=1", "nest"),
    ],
    ids=["syntax", "size", "arrays", "tables"],
)
def test_a_bad_config_file_is_refused(tmp_path, content, message):
    (tmp_path / "job.toml").write_text(content)
    with pytest.raises(InputError, match=message):
        read_source(str(tmp_path / "job.toml"))


def test_defaults_follow_the_env_and_yield_to_the_user():
    vectors, _ = resolve({"env": {"id": "CartPole-v1"}})
    images, _ = resolve({"env": {"id": toy("Beacon")}, "dynamics": {"head": 7}})
    assert (vectors.target_return, vectors.env.max_steps) == (475, 500)
    assert (images.dynamics.kind, images.controller.kind, images.dynamics.head) == ("mdn_rnn", "ppo", 7)
    assert (vectors.dynamics.kind, vectors.controller.kind) == ("mlp", "actor_critic")


def test_changing_the_kind_drops_only_what_the_new_kind_cannot_take(tmp_path):
    (tmp_path / "job.toml").write_text("env.id = 'CartPole-v1'\ncontroller = { hidden = 3, arena = 'real', steps = 9 }")
    settings = read_settings(str(tmp_path / "job.toml"), ["controller.kind=RLlib"], {})[1]
    assert RunConfig.parse(settings).controller.model_dump(exclude_defaults=True) == {
        "kind": "rllib",
        "arena": "real",
        "steps": 9,
    }


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("controller.kind=rllib controller.hidden=3", "controller.hidden is for controller.kind=cma, not rllib"),
        ("controller.steps=3", "controller.steps is for controller.kind=rllib, not cma"),
        ("dynamics.hidden=0 dynamics.head=0", "^dynamics: hidden and head cannot both be 0"),
        ("controller.kind=dqn", "choose from a2c, actor_critic, bptt, cma, ilqr, mppi, ppo, rllib"),
        ("controller.kind=rllib controller.envs=0", "controller.envs cannot be 0"),
        ("controller=3", "group of settings"),
        ("gpus=1.5", "whole number"),
    ],
)
def test_a_key_that_does_not_fit_its_kind_is_named(words, message):
    with pytest.raises(InputError, match=message):
        RunConfig.parse(read_settings("cartpole", words.split(), {})[1])


@pytest.mark.parametrize(
    ("words", "kind", "key", "value"),
    [
        ([], "ppo", "iterations", 50),
        (["controller.kind=cma"], "cma", "generations", 80),
        (["controller.arena=real"], "cma", "hidden", 12),
        (["controller.kind=cma", "controller.generations=2"], "cma", "generations", 2),
        (["controller.cma.generations=2"], "ppo", "iterations", 50),
    ],
)
def test_a_kinds_own_table_applies_under_that_kind_alone(words, kind, key, value):
    controller = resolve(read_settings("pendulum", words, {})[1])[0].controller
    assert (controller.kind, getattr(controller, key)) == (kind, value)


def test_the_automatic_temperature_is_read_in_any_case():
    assert RunConfig.parse(read_settings("pendulum", ["dream.temperature=Auto"], {})[1]).dream.temperature == "auto"


def test_no_key_changes_another_by_surprise():
    plain, typed = (resolve({"env": {"id": "Acrobot-v1"}, **more})[0] for more in ({}, {"rounds": 20}))
    assert plain == typed and plain.patience
    with pytest.raises(InputError, match=r"controller\.hidden is for controller\.kind=cma, not actor_critic"):
        resolve({"env": {"id": "Acrobot-v1"}, "controller": {"hidden": 3}})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("codec.channels=8 env.crop=[0,0.5,0,1]", "^codec.channels, env.crop would do nothing, since no observation"),
        ("codec.updates=9", "no observation is an image; leave it out"),
        ("finetune.sigma=0.1", "finetune.steps is 0"),
        ("env.pedals=true", "no action goes from zero upwards"),
        ("controller.arena=real controller.horizon=5", "trained in the real env"),
        ("dynamics.kind=e2c dynamics.agreement_weight=1", "dynamics.loss is consistent"),
        ("dynamics.kind=world_machine dynamics.recall_stride=2", "no recall heads"),
    ],
)
def test_a_key_that_would_do_nothing_is_refused(tmp_path, words, message):
    with pytest.raises(InputError, match=message):
        dreamray.train("Pendulum-v1", *words.split(), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_idle_key_is_refused_in_a_users_file_and_as_a_sweeps_axis(tmp_path):
    (tmp_path / "job.toml").write_text("env.id = 'Pendulum-v1'\ncodec.channels = 8")
    (tmp_path / "sweep.toml").write_text("source = 'Pendulum-v1'\ngrid.codec.channels = [8, 16]")
    for command, file in [(dreamray.train, "job.toml"), (dreamray.sweep, "sweep.toml")]:
        with pytest.raises(InputError, match=r"codec\.channels would do nothing"):
            command(str(tmp_path / file), out=tmp_path / "out")


def test_defaults_follow_neither_the_time_limit_nor_the_frame_rate():
    def defaults(steps, fps):
        def make():
            env = gym.make("dreamray/PixelPendulum-v0", max_episode_steps=steps)
            env.metadata = {"render_fps": fps}
            return env

        with named(make) as source:
            return resolve({"env": {"id": source}})[0].model_dump(exclude={"env": {"max_steps"}})

    assert defaults(100, 10) == defaults(5000, 60)
