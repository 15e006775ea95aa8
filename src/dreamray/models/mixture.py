"""A mixture of Gaussians over a vector, as a layer's flat output: logits, means, log standard deviations."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dreamray.core.layout import gumbel

_MIN_LOG_STD, _MAX_LOG_STD = -5.0, 2.0
# A component so many nats behind the best gets no gradient. It would be subnormal, which Intel's CPUs are slow with.
_HOPELESS = 25.0


@dataclass(frozen=True)
class Mixture:
    size: int
    components: int
    joint: bool
    """One component is drawn for the whole vector, not one for each dimension."""

    @property
    def logit_count(self) -> int:
        return self.components * (1 if self.joint else self.size)

    @property
    def output_size(self) -> int:
        return self.logit_count + 2 * self.components * self.size

    @property
    def noise_size(self) -> int:
        return self.logit_count + self.size

    def split(self, output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`[B, output_size]` to logits `[B, K, size or 1]`, and means and raw log-stds `[B, K, size]`."""
        block = self.components * self.size
        parts = output.split([self.logit_count, block, block], dim=1)
        logits, mean, log_std = (part.unflatten(1, (self.components, -1)) for part in parts)
        return logits, mean, log_std

    def negative_log_likelihood(
        self, output: Tensor, target: Tensor, variance: Tensor | None = None, beta: float = 0.0
    ) -> Tensor:
        """`[B]`, in nats a dimension. With a `variance`, each component is scored on a Gaussian around the target."""
        logits, mean, raw = self.split(output.float())
        log_std = raw.clamp(_MIN_LOG_STD, _MAX_LOG_STD)
        if beta:
            mean = mean.detach().lerp(mean, (beta * log_std.detach().clamp(max=0)).exp())
        squares = (target.unsqueeze(1) - mean).square() + (0 if variance is None else variance.unsqueeze(1))
        log_density = -0.5 * squares * (-2 * log_std).exp() - log_std
        if self.joint:
            log_density = log_density.sum(2, keepdim=True)
        scores = logits.log_softmax(1) + log_density
        log_likelihood = scores.clamp(min=scores.detach().amax(1, keepdim=True) - _HOPELESS).logsumexp(1).sum(1)
        return 0.5 * math.log(2 * math.pi) - log_likelihood / self.size

    def shape_noise(self, uniform: Tensor) -> Tensor:
        """Gumbel noise to choose components with, then normal noise."""
        choice, offset = uniform.split([self.logit_count, self.size], dim=1)
        return torch.cat([gumbel(choice), torch.special.ndtri(offset)], dim=1)

    def sample(self, output: Tensor, noise: Tensor, temperature: float) -> Tensor:
        """`[B, size]`. Temperature divides the logits and multiplies the variance."""
        count, block = self.logit_count, self.components * self.size
        means, log_stds = output[:, count : count + block], output[:, count + block :]
        if self.components > 1:
            columns = self._chosen_columns(output[:, :count], noise[:, :count], temperature)
            means, log_stds = means.gather(1, columns), log_stds.gather(1, columns)
        std = log_stds.clamp(_MIN_LOG_STD, _MAX_LOG_STD).exp_()
        return torch.addcmul(means, std, noise[:, count:], value=math.sqrt(temperature))

    def _chosen_columns(self, logits: Tensor, noise: Tensor, temperature: float) -> Tensor:
        """`[B, size]`: the places of the drawn components among the means. Of tied components, the first wins."""
        # With components as the first axis, these passes are several times faster than argmax.
        logits, noise = (each.view(len(each), self.components, -1).transpose(0, 1) for each in (logits, noise))
        score = torch.add(logits, noise, alpha=temperature, out=logits.new_empty(logits.shape))
        last = (self.components - 1) * self.size
        before_last = torch.arange(last, -1, -self.size, dtype=score.dtype, device=score.device).view(-1, 1, 1)
        winner = score.eq_(score.amax(0)).mul_(before_last).amax(0)
        return (torch.arange(last, last + self.size, dtype=score.dtype, device=score.device) - winner).long()
