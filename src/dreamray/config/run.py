"""The root config, and the messages for what is wrong with one."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import tomli_w
from pydantic import BeforeValidator, Field, ValidationError, field_validator

from dreamray.agents.config import CONTROLLERS, AnyControllerConfig, ControllerConfig
from dreamray.config.stages import BudgetConfig, CollectConfig, EvaluationConfig, FinetuneConfig
from dreamray.core.errors import InputError, did_you_mean
from dreamray.core.kinds import import_plugin, kind_of
from dreamray.core.limits import Changes, Limits
from dreamray.core.ray_jobs import without_job_folder
from dreamray.core.settings import Settings
from dreamray.envs.config import DreamConfig, EnvConfig
from dreamray.models.config import DYNAMICS, CodecConfig, DynamicsConfig, DynamicsModelConfig, LossConfig

# What may differ when a run is resumed. None of them changes what has been learned so far.
CHANGEABLE_KEYS = (
    "rounds",
    "patience",
    "budget.real_steps",
    "target_return",
    "evaluation.episodes",
    "report",
    "workers",
    "ray_address",
    "device",
    "gpus",
    "env.timeout",
    "env.retries",
    "env.pedals",
    "reward",
    "limits",
    "max_change",
)
# The sections that have kinds.
KINDS = {"dynamics": DYNAMICS, "controller": CONTROLLERS}


class RunConfig(Settings):
    """The run as a whole."""

    version: Literal[2] = 2
    """Of this format."""
    seed: int = Field(0, ge=0, lt=2**63)
    """The same seed gives the same agent, at any number of workers."""
    rounds: int = Field(6, ge=1)
    """Most rounds. A round is a stretch of collecting and learning that ends in a score."""
    patience: Annotated[int, BeforeValidator(lambda rounds: rounds or 0)] = Field(0, ge=0)
    """Stop after this many rounds in a row without a higher real return; 0 never does."""
    target_return: float | None = Field(None, allow_inf_nan=True, ge=-math.inf)
    """Stop when a round's real return is two standard errors above this. Default: the env's threshold, or inf."""
    report: bool = True
    """Write `report.html` at the end of `train`."""
    workers: int | None = Field(None, ge=0, le=4096)
    """Ray actors; 0 runs everything in this process. Default: one for each CPU, once a run has lasted 20 s."""
    ray_address: str | None = None
    """A running Ray to join. Default: the cluster of a Ray job, or else a private Ray on loopback."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where world models, PPO and CMA-ES are trained. `auto` is `cuda` if there is a GPU that torch can use."""
    gpus: float = Field(1.0, ge=0.01, le=4096)
    """What a run on GPUs asks Ray for: a share of one, or a whole number of them with a dream actor on each."""
    threads: int = Field(1, ge=1, le=1024)
    """Threads that fit the world model on a CPU. It changes float sums, so it is not taken from the machine."""
    reward: str | None = None
    """For a plant's logs, `file.py:function`, which takes `obs`, `action` and `next_obs` as dicts of torch columns."""
    limits: Limits = Field(default_factory=dict)
    """For a plant's logs, `limits.NAME=[low, high]` for a column of the observation or of the action."""
    max_change: Changes = Field(default_factory=dict)
    """For a plant's logs, `max_change.NAME=X` is the most that this action may change in a step."""
    env: EnvConfig = EnvConfig()
    budget: BudgetConfig = BudgetConfig()
    collect: CollectConfig = CollectConfig()
    codec: CodecConfig = CodecConfig()
    dynamics: DynamicsConfig = DynamicsModelConfig()
    dream: DreamConfig = DreamConfig()
    controller: AnyControllerConfig = ControllerConfig()
    finetune: FinetuneConfig = FinetuneConfig()
    evaluation: EvaluationConfig = EvaluationConfig()

    @field_validator("gpus")
    @classmethod
    def _shares_do_not_span_gpus(cls, gpus: float) -> float:
        if gpus > 1 and gpus % 1:
            raise ValueError("above 1 it must be a whole number")
        return gpus

    @field_validator("reward")
    @classmethod
    def _names_a_function(cls, reward: str | None) -> str | None:
        if reward is not None and not re.search(r"\.py:\w+$", reward):
            raise ValueError("name a file and a function in it, as in goal.py:reward")
        return reward

    @property
    def is_offline(self) -> bool:
        return not self.env.id

    @property
    def has_goal(self) -> bool:
        return bool(self.reward or self.limits or self.max_change)

    @property
    def budget_covers_evaluation(self) -> bool:
        return bool(self.budget.real_steps) and self.evaluation.episodes is None and not self.is_offline

    @property
    def dreams_and_plays(self) -> bool:
        """The controller is trained in the dream, and can be tried outside it."""
        return self.controller.arena == "dream" and not self.is_offline

    @property
    def plugins(self) -> list[str]:
        return [kind for kind in (self.dynamics.kind, self.controller.kind) if ":" in kind]

    @classmethod
    def parse(cls, settings: Mapping[str, Any]) -> RunConfig:
        """A section that names no kind is left for `resolve`, but for the spelling of its keys."""
        # These come first, since their mistakes can be reported without waiting for torch.
        general = {
            name: value for name, value in settings.items() if not (name in KINDS and isinstance(value, Mapping))
        }
        cls._validate(general)
        for name in KINDS.keys() & settings.keys() - general.keys():
            if kind := kind_of(section := settings[name]):
                if ":" in kind:
                    import_plugin(kind.partition(":")[0])
                KINDS[name].find(kind)
                general[name] = settle_kinds({name: section})[name]
            else:
                for key in (f"{name}.{key}" for key in section if key not in KINDS[name].names):
                    if key not in all_keys():
                        raise InputError(f"unknown key {key}; {_suggest_key(key)}")
        return cls._validate(general)._whole()

    @classmethod
    def _validate(cls, settings: Mapping[str, Any]) -> RunConfig:
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            # A misspelt key often explains the other complaints.
            problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        section, *inner = map(str, problem["loc"] or ["the config"])
        # The branches of a union of values are named in the path too.
        key = ".".join([section, *(part for part in inner if not part.startswith(("constrained-", "literal[")))])
        if problem["type"] == "extra_forbidden":
            configs = KINDS[section].configs() if section in KINDS else {}
            if owners := [other for other, config in configs.items() if inner[0] in config.model_fields]:
                raise InputError(
                    f"{key} is for {section}.kind={' or '.join(owners)}, not {kind_of(settings[section])}; "
                    "change one or the other"
                )
            misspelt = next(iter(flatten({key: problem["input"]})), key)
            raise InputError(f"unknown key {misspelt}; {_suggest_key(misspelt)}")
        if problem["type"] == "model_type":
            keys = ", ".join(known for known in all_keys() if known.startswith(f"{key}."))
            raise InputError(f"{key} is a group of settings; set one of {keys}")
        cause = problem["msg"].removeprefix("Value error, ")
        if isinstance(problem["input"], Mapping) and problem["type"] == "value_error":
            raise InputError(f"{key}: {cause}")
        raise InputError(f"{key} cannot be {problem['input']!r:.80}: {cause}")

    def _whole(self) -> RunConfig:
        if not self.collect.store and self.is_offline:
            raise InputError('env.id is missing; add a table [env] with a line such as id = "CartPole-v1"')
        if not self.collect.store and not self.collect.steps:
            raise InputError("collect.steps is 0, which leaves nothing to learn from; raise it, or set collect.store")
        if self.is_offline and self.env.rig:
            raise InputError("env.rig needs an env; set env.id, or leave it out")
        if self.is_offline and self.controller.arena == "real":
            raise InputError("controller.arena=real needs an env; set env.id, or leave it out")
        if self.is_offline and (self.finetune.steps or self.collect.every):
            raise InputError(
                f"{'finetune.steps' if self.finetune.steps else 'collect.every'} needs an env; leave it out"
            )
        if self.finetune.steps >= (self.budget.real_steps or math.inf) - 1:
            raise InputError("finetune.steps takes all of budget.real_steps, and leaves none to learn from; lower it")
        return self

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(exclude_none=True))

    def check_continues(self, stored: RunConfig) -> None:
        old, new = stored.flat(), self.flat()
        if self.is_offline:  # It follows the logs, which may have grown.
            old["env.max_steps"] = new["env.max_steps"]
        for key in sorted({**old, **new}, key=lambda key: not key.endswith(".kind")):
            if not {key, key.partition(".")[0]} & {*CHANGEABLE_KEYS} and old.get(key) != new.get(key):
                raise InputError(
                    f"{key} is {new.get(key)!r} but the run in that folder has {old.get(key)!r}; "
                    "give the stored value, that folder's config.toml as the source, or another --out"
                )

    def flat(self) -> dict[str, Any]:
        """By dotted key, for comparing."""
        return flatten(self.model_dump()) | {"env.id": without_job_folder(self.env.id)}


def settle_kinds(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A table such as `[controller.cma]` applies under that kind, and only then."""
    settled = dict(settings)
    for name, registry in KINDS.items():
        if isinstance(section := settings.get(name), Mapping):
            tables = {kind: section[kind] for kind in registry.names if isinstance(section.get(kind), Mapping)}
            own = {key: value for key, value in section.items() if key not in tables}
            settled[name] = {**tables.get(kind_of(own), {}), **own}
    return settled


def sections(with_kinds: bool = True) -> dict[str, list[type[Settings]]]:
    """The classes of each group of settings, one for each kind. The kinds need torch."""
    types = {name: field.annotation for name, field in RunConfig.model_fields.items()}
    plain = {name: [kind] for name, kind in types.items() if isinstance(kind, type) and issubclass(kind, Settings)}
    return plain | {name: list(registry.configs().values()) for name, registry in KINDS.items() if with_kinds}


def all_keys(with_kinds: bool = True) -> list[str]:
    groups = sections(with_kinds)
    inner = (f"{name}.{key}" for name, models in groups.items() for model in models for key in model.model_fields)
    return [*(name for name in RunConfig.model_fields if name not in groups), *dict.fromkeys(inner)]


def flatten(settings: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{inner}": leaf for inner, leaf in flatten(value).items()}
        else:
            flat[key] = value
    return flat


def _suggest_key(key: str) -> str:
    if "." not in key and (hint := did_you_mean(key, [k for k in all_keys(with_kinds=False) if "." not in k], "")):
        return hint
    keys = all_keys(with_kinds=key.partition(".")[0] not in sections(with_kinds=False).keys() - KINDS.keys())
    if same_name := [known for known in keys if known.split(".")[-1] == key.lower()]:
        return f"did you mean {' or '.join(same_name)}?"
    of_its_loss = [f"{key.rpartition('.')[0]}.{name}" for name in LossConfig.model_fields]
    return did_you_mean(
        key, of_its_loss if key.startswith("codec.losses.") else keys, "docs/configuration.md lists the keys"
    )
