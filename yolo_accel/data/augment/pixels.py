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
    # The operations here, and their layouts, are those that torch vectorises on a CPU.
    x, y, depth = (
        ((across * centres + offset)[:, None] + (down * centres)[..., None]).flatten(1)
        for across, down, offset in to_plane.permute(1, 2, 0)[..., None]
    )
    x, y = x.div_(depth), y.div_(depth)

    left, above = (torch.lt(along, 0, out=torch.empty_like(along)) for along in (x, y))
    tile = (3 - left).sub_(above, alpha=2)
    index = tile.long()
    width, height = (extent.gather(1, index) for extent in tile_sizes.permute(2, 0, 1).contiguous())
    x, y = x.addcmul_(left, width), y.addcmul_(above, height)
    inside = torch.minimum(x, y).ge_(0).mul_(torch.maximum(x - width, y - height).lt_(0))

    # The four tiles form one tall image. Staying half a pixel inside a tile keeps its neighbours out of the blend.
    x = x.clamp_(max=width.sub_(0.5)).clamp_(min=0.5)
    y = y.clamp_(max=height.sub_(0.5)).clamp_(min=0.5).add_(tile, alpha=tile_side)
    grid = torch.view_as_real(torch.complex(x.mul_(2 / tile_side), y.mul_(0.5 / tile_side))).sub_(1)
    strip = tiles.flatten(1, 2).float().permute(0, 3, 1, 2)
    images = F.grid_sample(strip, grid.unflatten(1, (side, side)), align_corners=False)
    return images.sub_(GREY).mul_(inside.view(-1, 1, side, side)).add_(GREY)


def recolour(images: Tensor, hsv: Tensor) -> Tensor:
    """Shift the hue and scale saturation and value, without leaving RGB. From 0..255 to 0..1."""
    turns, saturation, value = hsv.T[..., None, None]
    # A hue shift is a rotation about the grey axis.
    cosine, sine = torch.cos(2 * math.pi * turns), torch.sin(2 * math.pi * turns) / math.sqrt(3)
    same, shared = torch.eye(3, device=images.device), (1 - cosine) / 3
    rotation = shared + cosine * same + sine * (same.roll(1, 0) - same.roll(-1, 0))
    pixels = (rotation * value / 255) @ images.flatten(2)
    brightest = pixels.amax(1, keepdim=True)
    return pixels.mul_(saturation).add_(brightest.mul_(1 - saturation)).clamp_(0, 1).view_as(images)
