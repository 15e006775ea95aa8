"""Taking the steps that a rig played after its run's last checkpoint into that run."""

from dreamray.data.store import EpisodeStore, in_shards
from dreamray.envs.step_log import StepLog
from dreamray.training.folder import RunFolder


def recover_steps(folder: RunFolder) -> None:
    """They go into the store and count against the budget. A kill at any point leaves the same to do, or nothing."""
    if not (folder.checkpoint.exists() and (paths := folder.step_logs())):
        return
    progress, tensors = folder.read_checkpoint()
    logged = StepLog(folder.step_log(progress.step_logs)).read()
    if logged.episodes or logged.real_steps:
        store = EpisodeStore(folder.episodes, progress.spec, keep_shards=progress.shards)
        for shard in in_shards(logged.episodes, progress.spec):
            store.add(shard)
        progress.shards = len(store.shards)
        progress.real_steps += logged.real_steps
        progress.recovered_steps += logged.real_steps
        progress.step_logs += 1
        folder.write_checkpoint(progress, tensors)
    for path in paths:
        path.unlink()
