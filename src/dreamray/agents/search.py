"""CMA-ES behind ask and tell: seeded, independent of BLAS threads, and restored without a pickle."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from dreamray.core.errors import RunError

if TYPE_CHECKING:
    from dreamray.agents.cma import CmaConfig


class Search:
    """Maximises. Its whole state follows from its seed and the fitness it was told, so that is what it saves."""

    def __init__(self, start: np.ndarray, config: CmaConfig, seed: int) -> None:
        self._config, self._seed = config, seed
        self._blas = ThreadpoolController().select(user_api="blas")
        self._restart(start)

    @property
    def mean(self) -> np.ndarray:
        return np.array(self._strategy.mean)

    @property
    def sigma(self) -> float:
        return float(np.mean(self._strategy.stds))

    def ask(self) -> np.ndarray:
        with self._blas.limit(limits=1):
            self._asked = self._strategy.ask()
        return np.array(self._asked, np.float32)

    def tell(self, fitness: np.ndarray) -> None:
        # cma would quietly put the median in its place.
        if not np.isfinite(fitness).all():
            raise RunError("controller: a candidate's return is NaN or infinite; check the env for huge values")
        with self._blas.limit(limits=1):
            self._strategy.tell(self._asked, (-fitness).tolist())
        self._told.append(fitness)

    def save(self) -> dict[str, Tensor]:
        arrays = {"start": self._start, "told": np.array(self._told), "mean": self.mean}
        return {name: torch.tensor(array) for name, array in arrays.items()}

    def load(self, saved: dict[str, Tensor]) -> None:
        self._restart(saved["start"].numpy())
        for fitness in saved["told"].numpy():
            self.ask()
            self.tell(fitness.copy())
        # Another CPU's linear algebra may draw other candidates than those that earned this fitness.
        if not np.array_equal(self.mean, saved["mean"].numpy()):
            self._restart(saved["mean"].numpy())

    def _restart(self, start: np.ndarray) -> None:
        import cma  # here, since it takes a second

        self._start = start.astype(np.float64)
        self._told: list[np.ndarray] = []
        rng = np.random.default_rng(self._seed)
        options = {
            "popsize": self._config.population,
            "CMA_diagonal": len(start) > self._config.full_covariance_limit,
            "CMA_cmean": self._config.mean_rate,
            # cma's choice for many weights compares two candidates, and wanders when returns are noisy.
            "AdaptSigma": cma.sigma_adaptation.CMAAdaptSigmaCSA,
            # Left alone, cma seeds and draws from numpy's global generator.
            "seed": np.nan,
            "randn": lambda *shape: rng.standard_normal(shape),
            "verbose": -9,
            "signals_filename": "",
        }
        self._strategy = cma.CMAEvolutionStrategy(self._start.copy(), self._config.sigma, options)
