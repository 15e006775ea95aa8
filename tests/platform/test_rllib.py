import errno
from pathlib import Path

import numpy as np
import pytest
import ray
import torch
from ray.rllib.core import DEFAULT_MODULE_ID

import dreamray
from dreamray.agents.agent import Agent
from dreamray.agents.rllib import RllibConfig
from dreamray.envs.travel import Surroundings
from dreamray.platform.rllib import RllibTrainer, _state_of
from dreamray.platform.rllib_config import algorithm_config
from dreamray.platform.session import ray_session
from dreamray.training import checkpoint
from dreamray.training.folder import RunFolder

from helpers import BEACON, GUARDED, SWITCHBOARD, fitting, run_ray_example, toy

SMALL = {
    "ppo": {"train_batch_size_per_learner": 128, "minibatch_size": 64},
    "appo": {
        "train_batch_size_per_learner": 64,
        "rollout_fragment_length": 8,
        "min_sample_timesteps_per_iteration": 128,
    },
    "sac": {
        "min_sample_timesteps_per_iteration": 64,
        "num_steps_sampled_before_learning_starts": 32,
        "training_intensity": 8,
    },
}


@pytest.fixture(scope="module", autouse=True)
def _one_ray():
    with ray_session(cpus=2, address=None):
        yield


def train(source, out, algorithm="ppo", *words, **controller):
    controller = {
        "kind": "rllib",
        "algorithm": algorithm,
        "steps": 256,
        "envs": 8,
        "options": SMALL[algorithm],
    } | controller
    return fitting(dreamray.train, source, *words, controller=controller, out=out, quiet=True)


@pytest.mark.slow
def test_the_guard_checks_rllibs_policy_while_its_runners_hold_the_cpus(tmp_path):
    run = train(toy("Counting"), tmp_path, "ppo", *GUARDED, "workers=2", "rounds=1", steps=384)
    checks = [line for line in (tmp_path / "metrics.jsonl").read_text().splitlines() if '"temperature"' in line]
    assert len(checks) >= 2 and run.result.real_steps == 204 + 6 * (4 + 2 * len(checks))


@pytest.mark.parametrize("algorithm", SMALL)
@pytest.mark.parametrize("source", ["cartpole", "pendulum"])
def test_the_agent_file_acts_as_rllibs_own_module_does(tmp_path, monkeypatch, algorithm, source):
    modules, close = [], RllibTrainer.close

    def keep_module_and_close(learner):
        if learner._algorithm is None:
            return
        modules.append(learner._on_learner(lambda inner: inner.module[DEFAULT_MODULE_ID].unwrapped()))
        # APPO's learner has a thread of its own, which may have gone on.
        close(learner)
        modules[0].load_state_dict({key[7:]: v for key, v in learner._learned.items() if key.startswith("module.")})

    monkeypatch.setattr(RllibTrainer, "close", keep_module_and_close)
    controller = Agent.load(train(source, tmp_path, algorithm, "rounds=1", layers=[7, 5])).controller
    features = controller.centre + 3 * controller.scale * torch.randn(200, len(controller.centre))
    [module] = modules
    logits = module.forward_inference({"obs": controller.standardise(features)})["action_dist_inputs"]
    # What RLlib draws when it has no doubt left. Its own deterministic action for SAC leaves out the tanh.
    certain = logits * 1e6 if source == "cartpole" else torch.cat([logits[:, :1], logits[:, 1:] * 0 - 20], dim=1)
    theirs = module.get_exploration_action_dist_cls().from_logits(certain)
    ours = controller.to_action(controller.outputs(controller.layers(controller.weights[None]), features[None]))
    if source == "cartpole":
        assert torch.equal(ours.argmax(1), theirs.sample())
    else:
        drawn = torch.stack([theirs.sample() for _ in range(1000)]).mean(0)  # SAC keeps a small spread
        np.testing.assert_allclose(ours, drawn.clamp(-1, 1), atol=2e-3)


@pytest.mark.parametrize("algorithm", SMALL)
def test_actions_of_several_parts_are_learned(tmp_path, algorithm):
    options = SMALL[algorithm] | {"gamma": 0.0} | ({"lr": 0.01} if algorithm != "sac" else {"actor_lr": 0.01})
    run = train(toy("Switchboard"), tmp_path, algorithm, *SWITCHBOARD, steps=768, options=options, layers=[16])
    assert run.result.return_mean > 2.2


@pytest.mark.slow
def test_ppo_learns_from_pixels_on_env_runners_and_leaves_the_process_as_it_was(tmp_path):
    before = torch.are_deterministic_algorithms_enabled(), set(Path.home().glob("ray_results/*"))
    words = [word for word in BEACON if not word.startswith("controller.")]
    options = {"train_batch_size_per_learner": 512, "minibatch_size": 128, "gamma": 0.5}
    run = train(toy("Beacon"), tmp_path, "ppo", *words, "workers=2", steps=3000, envs=16, options=options)
    assert run.result.return_mean > 9.5 and run.result.dream_steps >= 3000
    assert before == (torch.are_deterministic_algorithms_enabled(), set(Path.home().glob("ray_results/*")))
    assert Surroundings._entered is None


@pytest.mark.parametrize("algorithm", SMALL)
def test_a_stopped_run_and_the_next_round_go_on_from_the_last_iteration(tmp_path, monkeypatch, algorithm):
    write, build, saved, built = RunFolder.write_checkpoint, RllibTrainer._build, [], []

    def write_and_stop_once(folder, progress, tensors):
        write(folder, progress, tensors)
        if "trainers.controller.counts" in tensors and not saved:
            saved.append({key.removeprefix("trainers.controller.rllib."): value for key, value in tensors.items()})
            raise OSError(errno.ENOSPC, "No space left on device")

    def build_and_look(learner):
        build(learner)
        built.append((learner.done, learner._learned, learner._on_learner(_state_of)))

    monkeypatch.setattr(checkpoint, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(RunFolder, "write_checkpoint", write_and_stop_once)
    monkeypatch.setattr(RllibTrainer, "_build", build_and_look)
    with pytest.raises(dreamray.RunError, match="No space"):
        train("pendulum", tmp_path, algorithm)
    assert len(train("pendulum", tmp_path, algorithm).result.rounds) == 2
    _, (done, _, resumed), (_, carried, next_round) = built
    assert done > 0 and all(torch.equal(value, saved[0][key]) for key, value in resumed.items())
    assert carried.keys() == next_round.keys() and all(torch.equal(carried[key], next_round[key]) for key in carried)
    assert any("exp_avg" in key for key in carried)


@pytest.mark.parametrize(
    ("algorithm", "workers"), [("ppo", 0), ("sac", 0), pytest.param("appo", 2, marks=pytest.mark.slow)]
)
def test_the_real_arena_counts_every_step_and_keeps_to_the_budget(tmp_path, algorithm, workers):
    tally = tmp_path / "tally"
    words = [f"env.kwargs.tally={tally}", "env.action_repeat=2", "budget.real_steps=1500", f"workers={workers}"]
    words += ["dynamics.kind=world_machine"] if algorithm == "ppo" else []
    result = train(toy("Counting"), tmp_path / "run", algorithm, *words, "rounds=1", arena="real", steps=10**6).result
    assert 1000 < len(tally.read_text()) - 6 * result.episodes == result.real_steps <= 1500
    assert result.dream_steps == 0


def test_an_env_that_fails_once_in_the_real_arena_costs_only_time(tmp_path, monkeypatch):
    build = RllibTrainer._build
    monkeypatch.setattr(RllibTrainer, "_build", lambda learner: (tmp_path / "after").touch() or build(learner))
    words = ["env.kwargs.fault=raise", f"env.kwargs.once={tmp_path / 'once'}", f"env.kwargs.after={tmp_path / 'after'}"]
    words += ["env.retries=1"]
    assert train(toy("Faulty"), tmp_path / "run", "ppo", *words, "rounds=1", arena="real").result.real_steps > 256
    assert (tmp_path / "once").exists()


@pytest.mark.parametrize("retries", [0, 1])
def test_an_env_that_fails_in_the_real_arena_is_retried_only_as_asked(tmp_path, monkeypatch, retries):
    build, learners = RllibTrainer._build, []

    def build_and_break_the_env(learner):
        (tmp_path / "after").touch()
        learners.append(learner.steps)
        build(learner)

    monkeypatch.setattr(RllibTrainer, "_build", build_and_break_the_env)
    words = ["env.kwargs.fault=raise", f"env.kwargs.after={tmp_path / 'after'}", f"env.retries={retries}"]
    with pytest.raises(dreamray.RunError, match=r"^\S+Faulty failed.*the gearbox jammed"):
        train(toy("Faulty"), tmp_path / "run", "ppo", *words, "rounds=1", arena="real")
    # In each attempt three envs play two steps, and then the first of them fails.
    assert learners == [0, 6][: retries + 1]


@pytest.mark.slow
def test_a_lost_runner_is_replaced_without_env_retries_and_the_others_steps_stay_counted(tmp_path, monkeypatch):
    build, tally, lost = RllibTrainer._build, tmp_path / "tally", []

    def build_and_lose_a_runner(learner):
        build(learner)
        if not lost:
            group = learner._algorithm.env_runner_group
            group.foreach_env_runner(lambda runner: len(runner.sample()), local_env_runner=False, remote_worker_ids=[2])
            lost.append(group._worker_manager.actors()[1])
            ray.kill(lost[0])

    monkeypatch.setattr(RllibTrainer, "_build", build_and_lose_a_runner)
    words = [f"env.kwargs.tally={tally}", "env.retries=0", "workers=2", "rounds=1"]
    result = train(toy("Counting"), tmp_path / "run", "ppo", *words, arena="real").result
    assert lost and len(tally.read_text()) - 6 * result.episodes == result.real_steps


@pytest.mark.parametrize("algorithm", ["ppo", "appo"])
def test_the_adapted_kl_coefficient_goes_on_and_a_state_without_it_loads(tmp_path, monkeypatch, algorithm):
    build, built = RllibTrainer._build, []

    def build_and_look(learner):
        if len(built) == 2:
            learner._learned = {key: value for key, value in learner._learned.items() if key != "kl_coeff"}
        build(learner)
        live = learner._on_learner(lambda inner: inner.curr_kl_coeffs_per_module[DEFAULT_MODULE_ID].item())
        built.append((learner._learned.get("kl_coeff"), live))

    monkeypatch.setattr(RllibTrainer, "_build", build_and_look)
    options = SMALL[algorithm] | {"use_kl_loss": True, "kl_coeff": 0.5, "kl_target": 100.0}
    train("cartpole", tmp_path, algorithm, "rounds=3", options=options)
    first, (carried, second), third = built
    assert first == third == (None, 0.5) and carried == second < 0.5


@pytest.mark.parametrize(
    ("algorithm", "options", "message"),
    [
        ("appo", {"lambda": 0.9}, "V-trace"),
        ("appo", {"lambda_": 0.9}, "V-trace"),
        ("appo", {"momentum": 0.9}, "set lr"),
        ("appo", {"target_worker_clipping": 3.0}, "set clip_param"),
        ("appo", {"use_critic": False}, "leave it out"),
        ("appo", {"kl_target": 0.1}, "use_kl_loss=true"),
        ("appo", {"simple_queue_size": 4}, "use_circular_buffer=false"),
        ("ppo", {"use_kl_loss": False, "kl_coeff": 0.3}, "use_kl_loss=true"),
        ("ppo", {"use_gae": False}, "set lambda=1"),
        ("ppo", {"clip_rewards": True}, "ClipReward"),
        ("ppo", {"grad_clip_by": "value"}, "grad_clip$"),
        ("ppo", {"evaluation_duration": 3}, "selection_episodes"),
        ("ppo", {"exploration_config": {}}, "leave it out"),
        ("sac", {"num_epochs": 3}, "set training_intensity"),
        ("sac", {"buffer_size": 9}, "set replay_buffer_config"),
        ("sac", {"replay_buffer_config": {"type": "EpisodeReplayBuffer", "alpha": 0.5}}, "Prioritized"),
    ],
)
def test_an_option_that_rllib_would_ignore_is_refused(algorithm, options, message):
    with pytest.raises(dreamray.InputError, match=f"has no effect.*{message}"):
        algorithm_config(RllibConfig(algorithm=algorithm, options=options))


def test_options_that_are_switched_on_or_harmless_are_taken():
    options = {"use_kl_loss": True, "kl_coeff": 0.3, "use_circular_buffer": False, "simple_queue_size": 4}
    assert algorithm_config(RllibConfig(algorithm="appo", options=options)).kl_coeff == 0.3
    assert algorithm_config(RllibConfig(options={"use_gae": True, "use_kl_loss": False, "kl_coeff": 0.0})).kl_coeff == 0


@pytest.mark.parametrize("algorithm", SMALL)
@pytest.mark.parametrize("table", ["{}", "{} in the real arena"])
def test_our_own_defaults_reach_rllib(algorithm, table):
    options = RllibConfig.DEFAULTS[table.format(algorithm)]["controller"]["options"]
    config = algorithm_config(RllibConfig(algorithm=algorithm, options=options))
    for key, value in options.items():
        assert value.items() <= config[key].items() if isinstance(value, dict) else value == config[key]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gama": 0.9}, "did you mean gamma"),
        ({"training": 1}, "no option"),
        ({"num_env_runners": 9}, "set workers"),
        ({"train_batch_size": 2048}, "set train_batch_size_per_learner"),
        ({"gamma_": 0.5}, "did you mean gamma"),
        ({"minibatch_size": 10**6}, "RLlib refuses"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_played(tmp_path, options, message):
    with pytest.raises(dreamray.InputError, match=message):
        train("cartpole", tmp_path / "run", options=options)
    assert not (tmp_path / "run").exists()


def test_the_steps_of_a_slow_env_are_waited_for():
    assert algorithm_config(RllibConfig()).sample_timeout_s is None


def test_the_documented_script_trains_in_the_dream(cartpole_run, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", str(tmp_path))
    run_ray_example("rllib.md", run=cartpole_run)
    assert float(capsys.readouterr().out.splitlines()[-1]) >= 2048
