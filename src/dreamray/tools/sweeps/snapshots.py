"""Handing a run from one folder to another, and going on there under other settings.

A snapshot is a zip of a run's small files. Its shards are stored once, however many snapshots name them.
"""

import hashlib
import io
import json
import shutil
import uuid
import zipfile

from dreamray.config.run import CHANGEABLE_KEYS, RunConfig
from dreamray.core.errors import InputError
from dreamray.core.files import write_atomically
from dreamray.core.spaces import EnvSpec
from dreamray.data.storage import Storage
from dreamray.models.config import DYNAMICS
from dreamray.training.checkpoint import first_agent
from dreamray.training.folder import RunFolder
from dreamray.training.records import STAGES

# Those before the controller's. From it on, a run depends on nearly every setting.
SHAREABLE_STAGES = STAGES.index("controller")

# For each shareable stage of round 1, the settings that first matter after it. Any other is taken to matter.
_FIRST_MATTER_AFTER = (
    ("codec.", "threads"),
    ("dynamics.",),
    (
        *("dream.", "controller.", "evaluation.", "finetune.", "collect.later_steps", "collect.random_share"),
        *("codec.later_updates", "dynamics.later_updates", "dynamics.restart_every", *CHANGEABLE_KEYS),
    ),
)
# The tensors that each of those stages leaves.
_MADE_BY = (
    (),
    ("weights.codec.", "trainers.codec."),
    ("weights.dynamics.", "weights.episode_steps", "first_codes", "trainers.dynamics."),
)
_MANIFEST = "shards.json"


def stage_keys(config: RunConfig) -> list[str]:
    """For each shareable stage, a name that is equal for runs that are equal up to its end."""
    flat, keys = config.flat(), []
    # Under a budget, collecting leaves room for the search and the selection.
    budget = config.budget.real_steps
    sharing_a_budget = budget and (
        budget,
        config.finetune.steps,
        config.rounds,
        config.controller.arena,
        config.evaluation.selection_episodes,
        config.evaluation.selection_steps,
        config.budget_covers_evaluation,
    )
    for stage in range(SHAREABLE_STAGES):
        # With frequent updates, the first fit is at least as long as later ones would be for its steps.
        later = tuple(
            key
            for key in sum(_FIRST_MATTER_AFTER[stage:], ())
            if not (config.collect.every and key.endswith(".later_updates"))
        )
        settings = {key: value for key, value in flat.items() if not key.startswith(later)}
        settings |= {"encoder": DYNAMICS.find(config.dynamics.kind).Encoder.__name__} if stage else {}
        text = json.dumps([settings, sharing_a_budget], sort_keys=True)
        keys.append(f"{STAGES[stage]}-{hashlib.blake2b(text.encode(), digest_size=8).hexdigest()}")
    return keys


def pack(folder: RunFolder, storage: Storage) -> bytes:
    """The run must be between stages."""
    manifest = folder.path / _MANIFEST
    known = json.loads(manifest.read_bytes()) if manifest.exists() else {}
    stored = {}
    for shard in folder.episodes.glob("*.safetensors"):
        name = shard.relative_to(folder.path).as_posix()
        stored[name] = known.get(name) or f"shards/{uuid.uuid4().hex}.safetensors"
        if name not in known:
            storage.upload(shard, stored[name])
    write_atomically(manifest, json.dumps(stored).encode())
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for file in [manifest, folder.checkpoint, *folder.readable_files()]:
            archive.write(file, file.relative_to(folder.path))
    return buffer.getvalue()


def unpack(snapshot: bytes, folder: RunFolder, storage: Storage) -> None:
    """Replaces whatever run the folder held."""
    fresh, stale = (folder.path.with_name(f".{folder.path.name}.{state}") for state in ("fresh", "stale"))
    for leftover in (fresh, stale):
        shutil.rmtree(leftover, ignore_errors=True)
    zipfile.ZipFile(io.BytesIO(snapshot)).extractall(fresh)
    for name, stored in json.loads((fresh / _MANIFEST).read_bytes()).items():
        storage.download(stored, fresh / name)
    if folder.path.exists():
        folder.path.rename(stale)
    fresh.rename(folder.path)
    shutil.rmtree(stale, ignore_errors=True)


def adopt(folder: RunFolder, config: RunConfig, spec: EnvSpec) -> None:
    """Put the folder's run under `config`. What no stage has made yet starts as it would in a run of that config."""
    progress, tensors = folder.read_checkpoint()
    if progress.config == config:
        return
    fresh = first_agent(progress.model_copy(update={"config": config, "spec": spec})).tensors()
    if progress.stages_done <= SHAREABLE_STAGES and not progress.is_within_stage:
        made = sum(_MADE_BY[: progress.stages_done], ())
        tensors = fresh | {key: value for key, value in tensors.items() if key.startswith(made)}
    shapes = [{key: run[key].shape for key in run if key.startswith("weights.")} for run in (tensors, fresh)]
    if shapes[0] != shapes[1] or not (spec.describes(progress.spec) or progress.spec.describes(spec)):
        raise InputError("a trial cannot take over a run whose env or models have other shapes; vary other keys")
    progress.config = config
    folder.write_checkpoint(progress, tensors)
