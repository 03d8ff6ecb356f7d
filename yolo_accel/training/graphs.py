"""CUDA graphs. A small model's step is thousands of tiny kernels, and launching them costs more than running them."""

from collections.abc import Callable

import torch
from torch import Tensor

# Batches of a new shape run outside the graphs' memory, so there must be room for both.
LARGEST_MEMORY_SHARE = 0.35


class Replayed:
    """Stands for a function that only has effects on tensors. Each shape runs once as it is, and is then recorded."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self.pool = torch.cuda.graph_pool_handle()
        self.seen: set[tuple[torch.Size, ...]] = set()
        self.graphs: dict[tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}

    def __call__(self, *inputs: Tensor) -> None:
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self.graphs:
            if shapes not in self.seen or not _has_room():
                self.seen.add(shapes)
                return self.function(*inputs)
            graph, static = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
            # Loader threads pin memory meanwhile, which the default mode would take for an error.
            with torch.cuda.graph(graph, pool=self.pool, capture_error_mode="thread_local"):
                self.function(*static)
            self.graphs[shapes] = graph, static
        graph, static = self.graphs[shapes]
        for target, tensor in zip(static, inputs, strict=True):
            target.copy_(tensor)
        return graph.replay()


def _has_room() -> bool:
    device = torch.cuda.current_device()
    return (
        torch.cuda.max_memory_allocated() < LARGEST_MEMORY_SHARE * torch.cuda.get_device_properties(device).total_memory
    )
