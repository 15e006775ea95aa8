"""Starting a run from a store of logged episodes."""

from dataclasses import dataclass, replace

from dreamray.core.episode import Episode
from dreamray.core.errors import InputError
from dreamray.core.job import Metrics
from dreamray.core.spaces import EnvSpec, assemble, follow, leaves
from dreamray.data.sampler import HELD_OUT_EVERY
from dreamray.data.store import EpisodeStore, shard_path
from dreamray.envs.actions import Actions

_LEAST_STRETCH = 100


def require_same_view(logs: EpisodeStore, spec: EnvSpec, with_actions: bool) -> None:
    """Bounds may differ, since logs seldom know them."""

    def view(spec: EnvSpec, keys: list[str]) -> dict[str, object]:
        parts, floats = spec.parts, spec.float_image_keys
        seen: dict[str, object] = {"env.crop": spec.crop}
        for key in keys:
            part = parts.get(key) if key in spec.shapes else None
            form = f"{spec.shapes[key]}{' of floats' * (key in floats)}" if part else "missing"
            is_choice = part and part.choices and key not in spec.image_keys
            seen[f"observation {key!r}"] = f"{part.choices} choices from {part.starts}" if part and is_choice else form
        if with_actions:
            forms = [
                f"{p.choices} choices from {p.starts}" if p.choices else p.count for p in leaves(spec.action).values()
            ]
            seen |= {"env.action_repeat": spec.action_repeat, "the action": forms}
        return seen

    theirs, ours = view(logs.spec, list(spec.shapes)), view(spec, list(spec.shapes))
    for name in ours:
        if theirs[name] != ours[name]:
            raise InputError(
                f"{name} is {theirs[name]!s:.80} in {logs.folder} but {ours[name]!s:.80} in this run; "
                "import the logs again with --env, and the run's env settings"
            )


@dataclass
class OfflineLoader:
    """The logs' shards become the first of the run's store, so how far it has come needs no checkpoint."""

    logs: EpisodeStore
    store: EpisodeStore
    in_stretches: bool = False
    """A few long episodes are cut into many, so that some can be held out."""

    @property
    def total(self) -> int:
        return len(self.logs.shards)

    @property
    def done(self) -> int:
        return len(self.store.shards)

    @property
    def finished(self) -> bool:
        return self.done >= self.total

    def update(self) -> Metrics:
        episodes, is_same = self.logs.shards[self.done], self.logs.spec == self.store.spec
        steps = max(_LEAST_STRETCH, sum(map(len, self.logs)) // (2 * HELD_OUT_EVERY))
        if self.in_stretches and len(self.logs) < HELD_OUT_EVERY:
            episodes = [
                e.part(first, min(len(e), first + steps)) for e in episodes for first in range(0, len(e), steps)
            ]
        if is_same and len(episodes) == len(self.logs.shards[self.done]):
            self.store.add_shard(shard_path(self.logs.folder, self.done))
        else:
            self.store.add(episodes if is_same else self._rescaled(episodes))
        return {}

    def _rescaled(self, episodes: list[Episode]) -> list[Episode]:
        theirs, ours, converted = Actions(self.logs.spec.action), Actions(self.store.spec.action), []
        for episode in episodes:
            raw = theirs.to_raw_batch(episode.action)
            parts = zip(leaves(self.store.spec.action), leaves(self.logs.spec.action), strict=True)
            by_route = {own: follow(raw, logged) for own, logged in parts}
            action = ours.to_model(assemble(self.store.spec.action, by_route.__getitem__), len(episode))
            obs = {key: episode.obs[key] for key in self.store.spec.shapes}
            converted.append(replace(episode, obs=obs, action=action))
        return converted
