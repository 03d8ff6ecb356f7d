"""3x3 convolutions with a quarter of the multiplications, by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016).

Each 6x6 tile of a map, and each kernel, is taken to 36 points, where convolving is a product of matrices.
oneDNN has nothing like it for x86, and with AVX2 it finds the weights' gradient at half of the CPU's speed.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

TILE, KERNEL = 4, 3
NODES = (0, 5 / 8, -5 / 8, 3 / 2, -3 / 2)  # and infinity; these have half the rounding error of the usual 1 and 2
POINTS = (TILE + KERNEL - 1) ** 2
FEWEST_CHANNELS = 32  # with fewer, transforming the maps costs what is saved
FEWEST_TILES = 64  # with fewer, so does transforming the kernels
FEWEST_PRODUCTS = 500_000  # tiles times inputs times outputs; with fewer, so does calling this many operators
TILES_AT_ONCE = 400  # so that their points stay in the cache; but an image is never split
Product = Callable[[Tensor], Tensor]


def suits(conv: nn.Conv2d, dtype: torch.dtype) -> bool:
    """On a CPU. Wider vectors and bf16 make direct convolutions faster, and leave less to gain."""
    geometry = conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups, conv.padding_mode
    return (
        (torch.backends.cpu.get_cpu_capability(), dtype) == ("AVX2", torch.float32)
        and geometry == ((KERNEL, KERNEL), (1, 1), (1, 1), (1, 1), 1, "zeros")
        and min(conv.in_channels, conv.out_channels) >= FEWEST_CHANNELS
    )


def repays(conv: nn.Conv2d, x: Tensor) -> bool:
    tiles = len(x) * _tiles(*x.shape[2:])
    return tiles >= FEWEST_TILES and tiles * conv.in_channels * conv.out_channels >= FEWEST_PRODUCTS


def convolve(conv: nn.Conv2d, x: Tensor) -> Tensor:
    y = _Convolution.apply(x.permute(0, 2, 3, 1), conv.weight.permute(3, 2, 1, 0))
    return (y if conv.bias is None else y.add_(conv.bias)).permute(0, 3, 1, 2)


class _Convolution(torch.autograd.Function):
    """Of maps [B, H, W, inputs] with kernels [columns, rows, inputs, outputs], as the points are ordered.

    The maps' points are 2.25 times their size, so the backward pass makes them again instead of keeping them.
    """

    @staticmethod
    def forward(context: Any, maps: Tensor, kernels: Tensor) -> Tensor:
        context.save_for_backward(maps, kernels)
        kernel_points, results = _kernel_points(kernels), []
        for part in _parts(maps):
            inputs, outputs = _transforms(*part.shape[:3])
            results.append(outputs.to_maps(inputs.to_points(part) @ kernel_points))
        return torch.cat(results)  # even of one part: a view could not be changed in place

    @staticmethod
    def backward(context: Any, *gradient: Tensor) -> tuple[Tensor, Tensor]:
        maps, kernels = context.saved_tensors
        kernel_points = _kernel_points(kernels)
        map_gradients, kernel_point_gradient = [], torch.zeros_like(kernel_points)
        for part, result_gradient in zip(_parts(maps), _parts(gradient[0]), strict=True):
            inputs, outputs = _transforms(*part.shape[:3])
            product_gradient = outputs.to_points(result_gradient)
            kernel_point_gradient.baddbmm_(inputs.to_points(part).mT, product_gradient)
            map_gradients.append(inputs.to_maps(product_gradient @ kernel_points.mT))
        return torch.cat(map_gradients), (_FOR_KERNELS.T @ kernel_point_gradient.flatten(1)).view(kernels.shape)


def _kernel_points(kernels: Tensor) -> Tensor:
    return (_FOR_KERNELS @ kernels.reshape(KERNEL**2, -1)).unflatten(1, kernels.shape[2:])


def _tiles(height: int, width: int) -> int:
    return -(-height // TILE) * -(-width // TILE)


def _parts(maps: Tensor) -> tuple[Tensor, ...]:
    return maps.split(max(1, TILES_AT_ONCE // _tiles(*maps.shape[1:3])))


class _Transform:
    """From a batch's maps to its tiles' points: down the columns, then along the rows."""

    def __init__(self, matrix: Tensor, images: int, height: int, width: int) -> None:
        self.shape, self.rows = (images, height, width), len(matrix) * images * -(-height // TILE)
        self._down, self._up = _along_lines(matrix, images, height)
        self._along, self._back = _along_lines(matrix, self.rows, width)

    def to_points(self, maps: Tensor) -> Tensor:
        """[POINTS, tiles, channels]"""
        rows = self._down(maps.contiguous().flatten(0, 1).flatten(1))
        return self._along(rows.view(-1, maps.shape[-1])).unflatten(0, (POINTS, -1))

    def to_maps(self, points: Tensor) -> Tensor:
        """The transpose of `to_points`."""
        return self._up(self._back(points.flatten(0, 1)).view(self.rows, -1)).view(*self.shape, -1)


@lru_cache(maxsize=64)
def _transforms(images: int, height: int, width: int) -> tuple[_Transform, _Transform]:
    return _Transform(_FOR_INPUTS, images, height, width), _Transform(_FOR_OUTPUTS, images, height, width)


def _along_lines(matrix: Tensor, lines: int, length: int) -> tuple[Product, Product]:
    """A sparse matrix, and its transpose, that pads lines, cuts them into tiles and applies `matrix` to each.

    Its columns are in the order [lines, length], and its rows in the order [matrix's rows, lines, tiles].
    """
    side = matrix.shape[1]
    margin = (side - TILE) // 2
    numbers = F.pad(torch.arange(lines * length).view(lines, length), (margin, margin + -length % TILE), value=-1)
    tiles = numbers.unfold(1, side, TILE).flatten(0, 1)
    point, place = matrix.nonzero().T
    tile, term = (tiles[:, place] >= 0).nonzero().T
    rows, columns, values = point[term] * len(tiles) + tile, tiles[tile, place[term]], matrix[point, place][term]
    return _sparse(rows, columns, values, len(matrix) * len(tiles)), _sparse(columns, rows, values, lines * length)


def _sparse(rows: Tensor, columns: Tensor, values: Tensor, row_count: int) -> Product:
    """Multiplies a dense matrix. `embedding_bag` does that with a kernel made for the dense one's width."""
    rows, order = rows.sort(stable=True)
    columns, values = columns[order].int(), values[order]
    bounds = torch.searchsorted(rows, torch.arange(row_count + 1), out_int32=True)
    bags = partial(F.embedding_bag, mode="sum", per_sample_weights=values, include_last_offset=True)
    return lambda dense: bags(columns, dense.detach(), bounds)  # else it prepares for a backward pass of its own


def _evaluation(coefficients: int) -> np.ndarray:
    """From a polynomial's coefficients to its values at the nodes. At infinity that is the last of them."""
    return np.vstack([np.vander(NODES, coefficients, increasing=True), np.eye(coefficients)[-1]])


_FOR_INPUTS = torch.tensor(np.linalg.inv(_evaluation(TILE + KERNEL - 1)).T.round(12)).float()  # zeros are then exact
_FOR_KERNELS = torch.tensor(np.kron(_evaluation(KERNEL), _evaluation(KERNEL))).float()
_FOR_OUTPUTS = torch.tensor(_evaluation(TILE)).float()
