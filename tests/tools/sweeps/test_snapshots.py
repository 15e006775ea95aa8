"""A run that starts from another's stages must equal one that computed them itself."""

import time

import pytest

from dreamray import InputError
from dreamray.config.resolve import resolve
from dreamray.config.sources import read_settings
from dreamray.data.storage import Storage
from dreamray.tools.sweeps import snapshots
from dreamray.training.display import Display
from dreamray.training.folder import RunFolder
from dreamray.training.loop import open_run

from helpers import TINY, TINY_ENCODER, agent_bytes, toy


def settle(*words):
    return resolve(
        read_settings(toy("Beacon"), [*TINY, *TINY_ENCODER, "codec.updates=5", "dynamics.updates=5", *words], {})[1]
    )


def run(path, config, spec, stages=float("inf")):
    with open_run(path, config, spec, Display(quiet=True), time.monotonic()) as training:
        return training.run(stages)


@pytest.mark.parametrize(
    ("both", "change", "shared"),
    [
        ("seed=0", "dream.temperature=0.3", 3),
        ("seed=0", "controller.kind=cma", 3),
        ("dynamics.kind=world_machine", "dream.temperature=0.3", 3),
        ("seed=0", "dynamics.kind=world_machine", 2),
        ("seed=0", "dynamics.later_updates=7", 3),
        ("collect.every=100", "dynamics.later_updates=7", 2),
        pytest.param("controller.kind=cma", "dynamics.kind=rssm", 1, marks=pytest.mark.slow),
        ("dynamics.kind=rssm", "dream.temperature=0.3", 3),
        ("seed=0", "controller.arena=real", 3),
        ("seed=0", "dynamics.hidden=5", 2),
        ("seed=0", "codec.code_size=3", 1),
        ("seed=0", "threads=2", 1),
        ("seed=0", "env.action_repeat=2", 0),
        ("seed=0", "seed=1", 0),
        ("seed=0", "budget.real_steps=250", 0),
        ("budget.real_steps=250", "controller.arena=real", 0),
        ("budget.real_steps=250", "evaluation.selection_episodes=1", 0),
    ],
)
def test_runs_share_just_the_stages_that_come_out_the_same(tmp_path, both, change, shared):
    (first, spec), (second, _) = settle(both), settle(both, change)
    keys = zip(snapshots.stage_keys(first), snapshots.stage_keys(second), strict=True)
    assert [ours == theirs for ours, theirs in keys] == [stage < shared for stage in range(3)]
    if shared:
        storage, fork = Storage.at(str(tmp_path / "storage")), RunFolder(tmp_path / "fork")
        run(tmp_path / "first", first, spec, shared)
        snapshots.unpack(snapshots.pack(RunFolder(tmp_path / "first"), storage), fork, storage)
        snapshots.adopt(fork, second, spec)
        assert run(fork.path, second, spec).rounds == run(tmp_path / "alone", second, spec).rounds
        assert agent_bytes(fork.path) == agent_bytes(tmp_path / "alone")


def test_more_snapshots_store_no_shard_again(tmp_path):
    config, spec = settle("rounds=3")
    storage, folder = Storage.at(str(tmp_path / "storage")), RunFolder(tmp_path / "run")
    for stages in (5, 10, 10, 15):
        run(folder.path, config, spec, stages)
        snapshots.pack(folder, storage)
    stored, own = (
        sorted(path.stat().st_ino for path in place.iterdir()) for place in (storage.local / "shards", folder.episodes)
    )
    assert stored == own


def test_a_run_of_other_shapes_cannot_be_taken_over(tmp_path):
    run(tmp_path, *settle(), 5)
    with pytest.raises(InputError, match="other shapes"):
        snapshots.adopt(RunFolder(tmp_path), *settle("dynamics.hidden=5"))
