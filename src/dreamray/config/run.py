"""The root config, and the messages for what is wrong with one."""

import math
from collections.abc import Mapping
from typing import Any, Literal, get_args, get_origin

import tomli_w
from pydantic import BaseModel, Field, ValidationError, field_validator

from dreamray.agents.config import ActorCriticConfig, ControllerConfig, controller_kind
from dreamray.config.stages import BudgetConfig, CollectConfig, EvaluationConfig, FinetuneConfig
from dreamray.core.errors import InputError, did_you_mean
from dreamray.core.jobs import without_job_folder
from dreamray.core.settings import Settings
from dreamray.envs.config import DreamConfig, EnvConfig
from dreamray.models.config import CodecConfig, DynamicsConfig, LossConfig, MdnRnnConfig, dynamics_kind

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
)
# The sections that have kinds, and how each tells its own.
KIND_OF = {"dynamics": dynamics_kind, "controller": controller_kind}


class RunConfig(Settings):
    """The run as a whole."""

    version: Literal[1] = 1
    """Of this format."""
    seed: int = Field(0, ge=0, lt=2**63)
    """The same seed gives the same agent, at any number of workers."""
    rounds: int = Field(6, ge=1)
    """Most rounds of collecting, fitting, training C and selecting."""
    patience: int | None = Field(None, ge=1)
    """Stop after this many rounds in a row without a higher real return. Default: never."""
    target_return: float | None = Field(None, allow_inf_nan=True, ge=-math.inf)
    """Stop when a round's real return is two standard errors above this. Default: the env's threshold, or inf."""
    report: bool = True
    """Write `report.html` at the end of `train`."""
    workers: int | None = Field(None, ge=0, le=4096)
    """Ray actors; 0 runs everything in this process. Default: one for each CPU, as nodes come and go."""
    ray_address: str | None = None
    """A running Ray to join. Default: the cluster of a Ray job, or else a private Ray on loopback."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where V, M and C are trained, but for RLlib. `auto` is `cuda` if there is a GPU that torch can use."""
    gpus: float = Field(1.0, ge=0.01, le=4096)
    """What a run on GPUs asks Ray for: a share of one, or a whole number of them with a dream actor on each."""
    threads: int = Field(1, ge=1, le=1024)
    """Threads that fit V and M on a CPU. It changes float sums, so it is not taken from the machine."""
    env: EnvConfig = EnvConfig()
    budget: BudgetConfig = BudgetConfig()
    collect: CollectConfig = CollectConfig()
    codec: CodecConfig = CodecConfig()
    dynamics: DynamicsConfig = MdnRnnConfig()
    dream: DreamConfig = DreamConfig()
    controller: ControllerConfig = ActorCriticConfig()
    finetune: FinetuneConfig = FinetuneConfig()
    evaluation: EvaluationConfig = EvaluationConfig()

    @field_validator("gpus")
    @classmethod
    def _shares_do_not_span_gpus(cls, gpus: float) -> float:
        if gpus > 1 and gpus % 1:
            raise ValueError("above 1 it must be a whole number")
        return gpus

    @property
    def is_offline(self) -> bool:
        return not self.env.id

    @property
    def budget_covers_evaluation(self) -> bool:
        return bool(self.budget.real_steps) and self.evaluation.episodes is None and not self.is_offline

    @property
    def is_guarded(self) -> bool:
        """C is trained in the dream, and can be checked outside it."""
        return self.controller.arena == "dream" and self.controller.kind != "ilqr" and not self.is_offline

    @classmethod
    def parse(cls, settings: Mapping[str, Any]) -> RunConfig:
        try:
            return cls.model_validate(settle_kinds(settings))._whole()
        except ValidationError as error:
            # A misspelt key often explains the other complaints.
            problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        section, *inner = map(str, problem["loc"] or ["the config"])
        kinds = kinds_of(section)
        kind = inner.pop(0) if kinds and inner else None
        # The branches of a union of values are named in the path too.
        key = ".".join([section, *(part for part in inner if not part.startswith(("constrained-", "literal[")))])
        if problem["type"] == "union_tag_invalid":
            raise InputError(f"{key}.kind cannot be {problem['input']['kind']!r:.80}; choose from {', '.join(kinds)}")
        if problem["type"] == "extra_forbidden":
            if owners := [other for other, model in kinds.items() if inner[0] in model.model_fields]:
                raise InputError(f"{key} is for {section}.kind={owners[0]}, not {kind}; change one or the other")
            misspelt = next(iter(flatten({key: problem["input"]})), key)
            raise InputError(f"unknown key {misspelt}; {_suggest_key(misspelt)}")
        if problem["type"] == "model_type":
            keys = ", ".join(known for known in all_keys() if known.startswith(f"{key}."))
            raise InputError(f"{key} is a group of settings; set one of {keys}")
        if key == "controller.arena" and problem["input"] == "real":
            reason = str(kinds[str(kind)].model_fields["arena"].description).lower().rstrip(".")
            raise InputError(f"controller.kind={kind} has no real arena, since {reason}; use cma or rllib")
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
        if self.finetune.steps and (self.is_offline or self.controller.kind == "ilqr"):
            raise InputError("finetune.steps needs an env, and a controller with weights; leave it out")
        if self.finetune.steps >= (self.budget.real_steps or math.inf) - 1:
            raise InputError("finetune.steps takes all of budget.real_steps, and leaves none to learn from; lower it")
        if self.dynamics.habit_weight and (
            self.controller.kind in ("rllib", "ilqr") or getattr(self.controller, "action_order", None)
        ):
            raise InputError("dynamics.habit_weight is for controller.kind=actor_critic, or cma with no action_order")
        return self

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(exclude_none=True))

    def check_continues(self, stored: RunConfig) -> None:
        old, new = stored.flat(), self.flat()
        for key in sorted({**old, **new}, key=lambda key: not key.endswith(".kind")):
            # The default of the last follows the budget, and it matters only in the first collecting.
            if key not in (*CHANGEABLE_KEYS, "collect.most_steps") and old.get(key) != new.get(key):
                raise InputError(
                    f"{key} is {new.get(key)!r} but the run in that folder has {old.get(key)!r}; "
                    "give the stored value, or another --out"
                )

    def flat(self) -> dict[str, Any]:
        """By dotted key, for comparing."""
        flat = flatten(self.model_dump()) | {"env.id": without_job_folder(self.env.id)}
        # Sweep folders of format 1 list every key of that time.
        return {key: value for key, value in flat.items() if key != "env.rig" or value}


def section_types(annotation: Any) -> list[type[BaseModel]]:
    """The classes of a group of settings, one for each kind; none for a plain value."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    arguments = () if get_origin(annotation) in (dict, tuple) else get_args(annotation)
    return [model for argument in arguments for model in section_types(argument)]


def kinds_of(section: str) -> dict[str, type[BaseModel]]:
    """Empty unless the section has several kinds."""
    models = section_types(RunConfig.model_fields[section].annotation) if section in RunConfig.model_fields else []
    return {model.model_fields["kind"].default: model for model in models} if len(models) > 1 else {}


def settle_kinds(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Name each section's kind. A table such as `[controller.cma]` applies under that kind, and only then."""
    settled = dict(settings)
    for name, kind_of in KIND_OF.items():
        if isinstance(section := settings.get(name, {}), Mapping):
            tables = {kind: section[kind] for kind in kinds_of(name) if isinstance(section.get(kind), Mapping)}
            own = {key: value for key, value in section.items() if key not in tables}
            settled[name] = {"kind": kind_of(own), **tables.get(kind_of(own), {}), **own}
    return settled


def all_keys(model: type[BaseModel] = RunConfig) -> list[str]:
    keys = []
    for name, field in model.model_fields.items():
        sections = section_types(field.annotation)
        keys += [f"{name}.{key}" for section in sections for key in all_keys(section)] if sections else [name]
    return list(dict.fromkeys(keys))


def flatten(settings: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{inner}": leaf for inner, leaf in flatten(value).items()}
        else:
            flat[key] = value
    return flat


def _suggest_key(key: str) -> str:
    same_name = [known for known in all_keys() if known.split(".")[-1] == key.lower()]
    if same_name:
        return f"did you mean {' or '.join(same_name)}?"
    of_its_loss = [f"{key.rpartition('.')[0]}.{name}" for name in LossConfig.model_fields]
    return did_you_mean(
        key, of_its_loss if key.startswith("codec.losses.") else all_keys(), "docs/configuration.md lists the keys"
    )
