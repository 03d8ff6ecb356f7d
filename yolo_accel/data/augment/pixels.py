"""What a view shows, and its colours: batched tensor operations, the same on every device."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

GREY = 114


def render(tiles: Tensor, tile_sizes: Tensor, to_plane: Tensor, side: int) -> Tensor:
    """Mosaic, warp and flips in one resampling. Gives [n, 3, side, side], from 0 to 255.

    `tiles` is uint8 [n, 4, S, S, 3], each image in its upper left; `tile_sizes` [n, 4, 2] has their widths and heights.
    """
    tile_side = tiles.shape[2]
    centres = torch.arange(side, device=tiles.device) + 0.5
    matrix = to_plane[..., None, None]
    x, y, depth = (matrix[:, :, 0] * centres + (matrix[:, :, 1] * centres[:, None] + matrix[:, :, 2])).unbind(1)
    x, y = x / depth, y / depth

    left, above = x < 0, y < 0
    tile = 3 - left.byte() - 2 * above.byte()
    index = tile.flatten(1).long()
    width, height = (extent.gather(1, index).view_as(x) for extent in tile_sizes.unbind(-1))
    x, y = x + left * width, y + above * height
    outside = (x < 0) | (x >= width) | (y < 0) | (y >= height)

    # The four tiles form one tall image. Staying half a pixel inside a tile keeps its neighbours out of the blend.
    x = torch.minimum(x, width - 0.5).clamp_(min=0.5)
    y = torch.minimum(y, height - 0.5).clamp_(min=0.5).add_(tile, alpha=tile_side)
    grid = torch.stack([x.mul_(2 / tile_side), y.mul_(0.5 / tile_side)], -1).sub_(1)
    strip = tiles.flatten(1, 2).float().permute(0, 3, 1, 2)  # converting after the permute is ten times slower
    return F.grid_sample(strip, grid, align_corners=False).masked_fill_(outside[:, None], GREY)


def recolour(images: Tensor, hsv: Tensor) -> Tensor:
    """Shift the hue and scale saturation and value, without leaving RGB. From 0..255 to 0..1."""
    turns, saturation, value = hsv.T[..., None, None, None]
    # A hue shift is a rotation about the grey axis.
    cosine, sine = torch.cos(2 * math.pi * turns), torch.sin(2 * math.pi * turns) / math.sqrt(3)
    shared = (1 - cosine) / 3
    images = images * (cosine + shared) + images.roll(1, 1) * (shared + sine) + images.roll(-1, 1) * (shared - sine)
    brightest = images.amax(1, keepdim=True)
    return images.sub_(brightest).mul_(saturation).add_(brightest).mul_(value / 255).clamp_(0, 1)
