"""Operations on a batch of images, on its own device and without waiting for it."""

import torch
from torch import Tensor
from torch.nn import functional as F

from geolip_data.core.errors import DataError


def normalize(images: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    """(images / 255 - mean) / std in float32, for uint8 (N, C, H, W) and statistics (C, 1, 1)."""
    if images.dtype != torch.uint8:
        raise DataError(f"Images to normalize must be uint8, but are {images.dtype}.")
    return (images.float() / 255 - mean.float()) / std.float()


def augment(images: Tensor, *, shift: int, flip: bool, cutout: int = 0) -> Tensor:
    """Move each of (N, C, H, W) by up to `shift` pixels each way, and mirror half if `flip`.

    Uncovered pixels are zero, as is a square of side `cutout` in each. Draws come from the global
    generator of the images' device.
    """
    height, width = images.shape[2:]
    for name, pixels in (("shift", shift), ("cutout", cutout)):
        if not 0 <= pixels < min(height, width):
            raise DataError(
                f"data.{name} must be from 0 to {min(height, width) - 1} for images of "
                f"{height}x{width}, but is {pixels}."
            )
    moved = _move(images, shift, flip) if shift or flip else images
    return _cut(moved, cutout) if cutout else moved


def _cut(images: Tensor, side: int) -> Tensor:
    def band(size: int) -> Tensor:
        start = torch.randint(size - side + 1, (len(images), 1, 1), device=images.device)
        offset = torch.arange(size, device=images.device) - start
        return (offset >= 0) & (offset < side)

    rows, columns = map(band, images.shape[2:])
    return images.masked_fill(rows[..., None] & columns[..., None, :], 0)


def _move(images: Tensor, shift: int, flip: bool) -> Tensor:
    n, channels, height, width = images.shape
    device = images.device
    top, left = torch.randint(2 * shift + 1, (2, n, 1), device=device)
    rows = top + torch.arange(height, device=device)  # (N, H)
    columns = left + torch.arange(width, device=device)  # (N, W)
    if flip:
        columns = torch.where(torch.rand(n, 1, device=device) < 0.5, columns.flip(1), columns)
    index = rows[:, :, None] * (width + 2 * shift) + columns[:, None, :]  # (N, H, W)
    padded = F.pad(images, (shift,) * 4).flatten(2)
    return padded.gather(2, index.flatten(1)[:, None].expand(-1, channels, -1)).view(images.shape)
