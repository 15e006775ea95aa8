"""The linear model with lags, with a network on top where that forecasts better."""

from dreamray.models.linear import Linear, LinearConfig


class NarxConfig(LinearConfig):
    """The linear model, and a network on top if that lowers its error over long horizons on held-out time."""


class Narx(Linear):
    Config = NarxConfig
    units = 96


KIND = Narx
