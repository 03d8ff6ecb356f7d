"""Reads a torch file without importing or calling anything that it names."""

import warnings
from pathlib import Path
from typing import Any

import torch
from torch.serialization import get_unsafe_globals_in_checkpoint, safe_globals

from yolo_accel.errors import UserError


class StandIn:
    """Takes the place of a pickled class or function. It keeps an object's attributes, and does nothing."""

    state: dict[str, Any]

    def __new__(cls, *arguments: Any) -> "StandIn":
        self = super().__new__(cls)
        self.state = {}
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state if isinstance(state, dict) else {}

    def modules(self, prefix: str = "") -> dict[str, "StandIn"]:
        """As a torch module, itself and all below it, by the prefix of their tensors' names."""
        found = {prefix: self}
        for name, child in self.state["_modules"].items():
            found |= child.modules(f"{prefix}{name}.") if child is not None else {}
        return found

    def tensors(self) -> dict[str, torch.Tensor]:
        """As a torch module, its state dict."""
        return {
            prefix + name: tensor.detach()
            for prefix, module in self.modules().items()
            for name, tensor in (module.state["_parameters"] | module.state["_buffers"]).items()
            if tensor is not None
        }


def read_pickled(path: Path) -> Any:
    try:
        names = get_unsafe_globals_in_checkpoint(path)
        stand_ins: list[Any] = [(type(name.rpartition(".")[2], (StandIn,), {}), name) for name in names]
        with safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # a damaged archive or pickle can fail in any way
        raise UserError(
            f"{path} is cut short, is no torch checkpoint, or needs its own code to load. Pickled code is never run.",
            "Download or copy it again.",
        ) from None
