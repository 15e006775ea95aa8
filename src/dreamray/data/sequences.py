"""Plain sequences as people hold them, made into one padded tensor a channel."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dreamray.core.errors import InputError

# The channel of sequences that are given without a name.
ONLY_CHANNEL = "data"
MAX_CHANNELS, MAX_COLUMNS = 256, 20_000


def as_channels(data: Any, columns: Mapping[str, int] | None = None) -> dict[str, Tensor]:
    """`[sequences, steps, columns]` of float32 by name, padded with NaN.

    `data` is a dict of channels, or one. A channel is an array `[sequences, steps]` or `[sequences, steps, columns]`,
    or a list of sequences of any lengths. With `columns`, a model's, the channels that are left out are all NaN.
    """
    named = data if isinstance(data, Mapping) else {ONLY_CHANNEL: data}
    if not 0 < len(named) <= MAX_CHANNELS:
        raise InputError(f"there are {len(named)} channels; give 1 to {MAX_CHANNELS}")
    channels = {str(name): _padded(str(name), sequences) for name, sequences in named.items()}
    sizes = {name: tuple(values.shape[:2]) for name, values in channels.items()}
    if len(set(sizes.values())) > 1:
        raise InputError(f"the channels differ in their numbers of sequences and steps: {sizes}; pad them with NaN")
    for name, values in channels.items():
        if columns and columns.get(name) != values.shape[2]:
            raise InputError(f"channel {name!r} has {values.shape[2]} column(s), and the model takes {columns}")
    shape = next(iter(sizes.values()))
    absent = {name: torch.full((*shape, width), torch.nan) for name, width in (columns or {}).items()}
    return absent | channels


def _padded(name: str, sequences: Any) -> Tensor:
    try:
        arrays = [np.asarray(sequence, np.float32) for sequence in sequences]
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"channel {name!r} is not sequences of numbers ({error})") from error
    if not arrays or any(array.ndim not in (1, 2) or not array.size for array in arrays):
        raise InputError(
            f"channel {name!r} must be [sequences, steps] or [sequences, steps, columns]; put a single one in a list"
        )
    arrays = [array.reshape(len(array), -1) for array in arrays]
    widths = sorted({array.shape[1] for array in arrays})
    if len(widths) > 1 or widths[0] > MAX_COLUMNS:
        raise InputError(f"channel {name!r} has {widths} columns; give one number of them, {MAX_COLUMNS:,} at most")
    values = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, arrays)), batch_first=True, padding_value=torch.nan)
    if values.isinf().any():
        raise InputError(f"channel {name!r} holds infinity, or a number too large for float32; use NaN for unknown")
    return values
