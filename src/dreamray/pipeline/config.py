"""The root config, and the messages for what is wrong with one."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import tomli_w
from pydantic import BaseModel, Field, ValidationError

from dreamray.agents.config import CmaConfig
from dreamray.core.errors import InputError, did_you_mean
from dreamray.core.settings import Settings
from dreamray.envs.config import DreamConfig, EnvConfig
from dreamray.models.config import CodecConfig, MdnRnnConfig
from dreamray.training.config import BudgetConfig, CollectConfig, EvaluationConfig

# What may differ when a run is resumed. None of them changes what has been learned so far.
CHANGEABLE_KEYS = (
    "rounds",
    "budget.real_steps",
    "target_return",
    "evaluation.episodes",
    "workers",
    "ray_address",
    "device",
    "env.timeout",
    "env.retries",
)


class RunConfig(Settings):
    """The run as a whole."""

    version: Literal[1] = 1
    """Of this format."""
    seed: int = Field(0, ge=0, lt=2**63)
    """The same seed gives the same agent, at any number of workers."""
    rounds: int = Field(6, ge=1)
    """Most rounds of collecting, fitting, evolving and selecting."""
    target_return: float | None = Field(None, allow_inf_nan=True, ge=-math.inf)
    """Stop when a round's real return is two standard errors above this. Default: the env's threshold, or inf."""
    workers: int | None = Field(None, ge=0, le=4096)
    """Ray actors; 0 runs everything in this process. Default: one a core."""
    ray_address: str | None = None
    """A running Ray to join. Default: start a private one on loopback."""
    device: Literal["auto", "cpu"] = "auto"
    """Both mean the CPU."""
    threads: int = Field(1, ge=1, le=1024)
    """Threads that fit V and M. It changes float sums, so it is not taken from the machine."""
    env: EnvConfig
    budget: BudgetConfig = BudgetConfig()
    collect: CollectConfig = CollectConfig()
    codec: CodecConfig = CodecConfig()
    dynamics: MdnRnnConfig = MdnRnnConfig()
    dream: DreamConfig = DreamConfig()
    controller: CmaConfig = CmaConfig()
    evaluation: EvaluationConfig = EvaluationConfig()

    @classmethod
    def parse(cls, settings: Mapping[str, Any]) -> "RunConfig":
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            # A misspelt key often explains the other complaints.
            problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            misspelt = next(iter(flatten({key: problem["input"]})), key)
            raise InputError(f"unknown key {misspelt}; {_suggest_key(misspelt)}")
        if problem["type"] == "missing" and key in ("env", "env.id"):
            raise InputError('env.id is missing; add a table [env] with a line such as id = "CartPole-v1"')
        if problem["type"] == "model_type":
            keys = ", ".join(known for known in all_keys() if known.startswith(f"{key}."))
            raise InputError(f"{key} is a group of settings; set one of {keys}")
        raise InputError(f"{key} cannot be {problem['input']!r:.80}: {problem['msg'].removeprefix('Value error, ')}")

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(exclude_none=True))

    def check_continues(self, stored: "RunConfig") -> None:
        old, new = flatten(stored.model_dump()), flatten(self.model_dump())
        for key in {**old, **new}:
            if key not in CHANGEABLE_KEYS and old.get(key) != new.get(key):
                raise InputError(
                    f"{key} is {new.get(key)!r} but the run in that folder has {old.get(key)!r}; "
                    "give the stored value, or another --out"
                )


def all_keys(model: type[BaseModel] = RunConfig) -> list[str]:
    keys = []
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys += [f"{name}.{key}" for key in all_keys(field.annotation)]
        else:
            keys.append(name)
    return keys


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
    return did_you_mean(key, all_keys(), "docs/configuration.md lists the keys")
