"""From the controller's settings to RLlib's."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

from ray._common.deprecation import DEPRECATED_VALUE
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from dreamray.agents.rllib import RllibConfig
from dreamray.core.errors import InputError, describe, did_you_mean
from dreamray.core.silence import silenced

_CONFIGS = {"ppo": PPOConfig, "sac": SACConfig, "appo": APPOConfig}
# The agent file could not reproduce a policy trained with other values of these, or the run sets them itself.
_OWN_OPTIONS = {
    **dict.fromkeys(["model", "model_config", "_model_config", "rl_module_spec"], "set controller.layers"),
    **dict.fromkeys(
        [
            *("num_env_runners", "num_workers", "num_cpus_per_env_runner", "num_gpus_per_env_runner", "num_learners"),
            *("custom_resources_per_env_runner", "num_aggregator_actors_per_learner"),
        ],
        "set workers",
    ),
    **dict.fromkeys(["evaluation_interval", "evaluation_num_env_runners"], "set evaluation.selection_episodes"),
    **dict.fromkeys(["env", "env_config", "observation_space", "action_space"], "set env"),
    "num_envs_per_env_runner": "set controller.envs",
    "seed": "set seed",
    **dict.fromkeys(
        [
            *("gym_env_vectorize_mode", "observation_filter", "batch_mode", "framework", "framework_str"),
            *("enable_rl_module_and_learner", "enable_env_runner_and_connector_v2", "restart_failed_env_runners"),
            *("restart_failed_sub_environments", "ignore_env_runner_failures"),
        ],
        "leave it out",
    ),
}
# RLlib takes these, and its new API stack never reads them, or not as the run sets it up. They are shell patterns.
_IGNORED_BY_ALL = {
    "train_batch_size": "set train_batch_size_per_learner",
    "sgd_minibatch_size": "set minibatch_size",
    "lr_schedule": "give the learning rate as a list of [step, value] pairs",
    "entropy_coeff_schedule": "give entropy_coeff as a list of [step, value] pairs",
    "timesteps_per_iteration": "set min_sample_timesteps_per_iteration",
    "clip_rewards": "wrap the env in gymnasium's ClipReward",
    **dict.fromkeys(["*_model_config", "vf_share_layers"], "set controller.layers"),
    **dict.fromkeys(["*evaluat*", "off_policy_*", "ope_*"], "set evaluation.selection_episodes"),
    **dict.fromkeys(
        [
            *("*offline*", "input*", "output*", "prelearner_*", "materialize_*", "*_batches_kwargs", "dataset_*"),
            *("ignore_final_observation", "actions_in_input_normalized", "postprocess_inputs", "shuffle_buffer_size"),
        ],
        "to learn from logs, set collect.store",
    ),
    **dict.fromkeys(["*_restarts", "*_restarts_s", "*_failures_tolerance"], "set env.retries"),
    **dict.fromkeys(
        [
            *("num_gpus", "*_for_main_process", "placement_strategy", "num_cpus_per_learner", "torch_ddp_kwargs"),
            *("custom_resources_per_learner", "max_requests_in_flight_per_learner", "*aggregat*", "remote_*"),
        ],
        "set workers",
    ),
    **dict.fromkeys(
        [
            *("eager_*", "*tf_session_args", "enable_tf1_*", "torch_compile_worker*", "extra_python_environs_*"),
            *("optimizer", "exploration_config", "preprocessor_pref", "sample_collector", "compress_observations"),
            *("render_env", "disable_env_checking", "action_mask_key", "fake_sampler", "sampler_perf_stats_ema_coef"),
            *("*_filter_stats", "sync_filters_*", "policy_map*", "policy_states_are_swappable", "observation_fn"),
            *("keep_per_episode_custom_metrics", "export_native_model_files", "*checkpoint*", "replay_sequence_length"),
        ],
        "leave it out",
    ),
}
_IGNORED = {
    "ppo": {"use_gae": "set lambda=1 for plain returns"},
    "appo": {
        **dict.fromkeys(["lambda", "use_gae"], "it uses V-trace, so set vtrace_clip_rho_threshold"),
        **dict.fromkeys(["opt_type", "decay", "momentum", "epsilon"], "it always uses Adam, so set lr"),
        **dict.fromkeys(["replay_buffer_num_slots", "learner_queue_timeout"], "set circular_buffer_num_batches"),
        "target_worker_clipping": "set clip_param",
    },
    "sac": {
        "optimization": "set actor_lr, critic_lr and alpha_lr",
        **dict.fromkeys(["num_epochs", "shuffle_batch_per_epoch"], "set training_intensity"),
        "minibatch_size": "set train_batch_size_per_learner",
        **dict.fromkeys(["buffer_size", "prioritized_replay*"], "set replay_buffer_config"),
        "learning_starts": "set num_steps_sampled_before_learning_starts",
    },
}
# Scripts often spell out these values, which ask for what happens anyway.
_HARMLESS = [("ppo", "use_gae", True), ("ppo", "kl_coeff", 0), ("appo", "kl_coeff", 0)]
# These are read only when something else is set.
_CONDITIONAL: dict[str, tuple[Callable[[Any], object], str]] = {
    "kl_*": (lambda config: config.use_kl_loss, "use_kl_loss=true"),
    "vf_loss_coeff": (lambda config: config.use_critic is not False, "use_critic=true"),
    "grad_clip_by": (lambda config: config.grad_clip, "grad_clip"),
    "clip_actions": (lambda config: not config.normalize_actions, "normalize_actions=false"),
    "shuffle_batch_per_epoch": (lambda config: config.num_epochs > 1, "num_epochs=2 or more"),
    "simple_queue_size": (lambda config: not config.use_circular_buffer, "use_circular_buffer=false"),
    "torch_compile_learner_*": (lambda config: config.torch_compile_learner, "torch_compile_learner=true"),
    **dict.fromkeys(
        ["num_gpu_loader_threads", "local_gpu_idx"],
        (lambda config: config.num_gpus_per_learner, "num_gpus_per_learner"),
    ),
    **dict.fromkeys(
        ["replay_buffer_config.alpha", "replay_buffer_config.beta"],
        (
            lambda config: "Prioritized" in str(config.replay_buffer_config["type"]),
            "replay_buffer_config.type=PrioritizedEpisodeReplayBuffer",
        ),
    ),
}


def algorithm_config(controller: RllibConfig) -> AlgorithmConfig:
    """Refuses options that RLlib would silently ignore or only later stumble on."""
    config = _CONFIGS[controller.algorithm]()
    names = [name for name in dir(config) if not name.startswith("_") and not _is_method(config, name)]
    known = {*names, *(name.rstrip("_") for name in names)}
    for key in controller.options:
        if key in _OWN_OPTIONS:
            raise InputError(f"controller.options.{key} is set by dreamray; {_OWN_OPTIONS[key]}")
        if key not in known:
            hint = did_you_mean(key, known, "RLlib's AlgorithmConfig lists them")
            raise InputError(f"{controller.algorithm.upper()} has no option {key!r}; {hint}")
    asked = [key for key, value in controller.options.items() if (controller.algorithm, key, value) not in _HARMLESS]
    for key in asked:
        fix = _look_up(key, _IGNORED[controller.algorithm]) or _look_up(key, _IGNORED_BY_ALL)
        if fix or vars(config).get(key) == DEPRECATED_VALUE:
            raise InputError(
                f"controller.options.{key} has no effect on {controller.algorithm.upper()}; {fix or 'leave it out'}"
            )
    config.rl_module(model_config=DefaultModelConfig(fcnet_hiddens=list(controller.layers), vf_share_layers=False))
    # A lost runner is handled by building afresh: RLlib would wait for it even if its node is gone.
    config.fault_tolerance(restart_failed_env_runners=False, ignore_env_runner_failures=False)
    # With a timeout, RLlib throws away the steps of a slow env. `env.timeout` catches one that hangs.
    config.env_runners(gym_env_vectorize_mode="vector_entry_point", num_env_runners=0, sample_timeout_s=None)
    config.learners(num_learners=0, num_aggregator_actors_per_learner=0)
    config.reporting(min_time_s_per_iteration=0).debugging(log_level="ERROR", log_sys_usage=False)
    try:
        config.update_from_dict(dict(controller.options))
        with silenced():
            config.copy().environment("CartPole-v1").validate()
    except Exception as error:
        raise InputError(f"RLlib refuses controller.options ({describe(error):.300})") from error
    of_buffer: Any = controller.options.get("replay_buffer_config", ())
    for key in asked + [f"replay_buffer_config.{key}" for key in of_buffer]:
        if (condition := _look_up(key, _CONDITIONAL)) and not condition[0](config):
            raise InputError(
                f"controller.options.{key} has no effect alone; also set controller.options.{condition[1]}"
            )
    return config


def _look_up[Value](key: str, table: dict[str, Value]) -> Value | None:
    return next((value for pattern, value in table.items() if fnmatchcase(key.rstrip("_"), pattern)), None)


def _is_method(config: AlgorithmConfig, name: str) -> bool:
    return callable(getattr(type(config), name, None))
