"""Indexing whose backward is repeatable."""

from torch import Tensor


def take(rows: Tensor, index: Tensor) -> Tensor:
    """`rows[index]`, whose own backward adds in no fixed order on the CPU."""
    return rows.index_select(0, index.flatten()).unflatten(0, index.shape)
