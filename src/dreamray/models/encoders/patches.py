"""Images as squares of pixels that do not overlap, so that a layer over them is one matrix product."""

from torch import Tensor

PATCH = 4


def in_patches(images: Tensor) -> Tensor:
    """`[B, patches, numbers]`, with the four patches of each square side by side."""
    rows = images.flatten(2).unflatten(2, (-1, 2, PATCH * images.shape[3])).unflatten(1, (-1, 2, PATCH))
    return rows.permute(0, 1, 4, 2, 5, 3, 6).flatten(5).flatten(1, 4)


def as_images(patches: Tensor, shape: tuple[int, ...]) -> Tensor:
    squares = patches.unflatten(2, (PATCH, -1)).unflatten(1, (shape[0] // PATCH // 2, -1, 2, 2))
    return squares.permute(0, 1, 3, 5, 2, 4, 6).reshape(len(patches), *shape)
