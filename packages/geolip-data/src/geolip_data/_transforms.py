"""Operations on a batch of images, on its own device and without waiting for it."""

import torch
from torch import Tensor
from torch.nn import functional as F

from geolip_data._errors import DataError


def normalize(images: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    """(images / 255 - mean) / std in float32, for uint8 (N, C, H, W) and statistics (C, 1, 1)."""
    if images.dtype != torch.uint8:
        raise DataError(f"Images to normalize must be uint8, but are {images.dtype}.")
    return (images.float() / 255 - mean.float()) / std.float()


def augment(images: Tensor, *, shift: int, flip: bool) -> Tensor:
    """Move each of (N, C, H, W) by up to `shift` pixels each way, and mirror half if `flip`.

    Uncovered pixels are zero. Draws come from the global generator of the images' device.
    """
    n, channels, height, width = images.shape
    if not 0 <= shift < min(height, width):
        raise DataError(
            f"data.shift must be from 0 to {min(height, width) - 1} for images of "
            f"{height}x{width}, but is {shift}."
        )
    if not shift and not flip:
        return images
    device = images.device
    top, left = torch.randint(2 * shift + 1, (2, n, 1), device=device)
    rows = top + torch.arange(height, device=device)  # (N, H)
    columns = left + torch.arange(width, device=device)  # (N, W)
    if flip:
        columns = torch.where(torch.rand(n, 1, device=device) < 0.5, columns.flip(1), columns)
    index = rows[:, :, None] * (width + 2 * shift) + columns[:, None, :]  # (N, H, W)
    padded = F.pad(images, (shift,) * 4).flatten(2)
    return padded.gather(2, index.flatten(1)[:, None].expand(-1, channels, -1)).view(images.shape)
