"""From the controller's settings to RLlib's."""

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from dreamray.agents.config import RllibConfig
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
# RLlib takes these, and then ignores them.
_OUTDATED_OPTIONS = {
    "train_batch_size": "set train_batch_size_per_learner",
    "sgd_minibatch_size": "set minibatch_size",
    "optimization": "set actor_lr, critic_lr and alpha_lr",
    **dict.fromkeys(["policy_model_config", "q_model_config", "vf_share_layers"], "set controller.layers"),
    **dict.fromkeys(["opt_type", "num_gpus"], "leave it out"),
}


def algorithm_config(controller: RllibConfig) -> AlgorithmConfig:
    """Refuses options that RLlib would silently ignore or only later stumble on."""
    config = _CONFIGS[controller.algorithm]()
    names = [name for name in dir(config) if not name.startswith("_") and not _is_method(config, name)]
    known = {*names, *(name.rstrip("_") for name in names)}
    for key in controller.options:
        if key in _OWN_OPTIONS:
            raise InputError(f"controller.options.{key} is set by dreamray; {_OWN_OPTIONS[key]}")
        if key in _OUTDATED_OPTIONS:
            raise InputError(f"controller.options.{key} has no effect in today's RLlib; {_OUTDATED_OPTIONS[key]}")
        if key not in known:
            hint = did_you_mean(key, known, "RLlib's AlgorithmConfig lists them")
            raise InputError(f"{controller.algorithm.upper()} has no option {key!r}; {hint}")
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
    return config


def _is_method(config: AlgorithmConfig, name: str) -> bool:
    return callable(getattr(type(config), name, None))
