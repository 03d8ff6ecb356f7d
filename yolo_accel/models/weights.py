"""Our weights file: safetensors whose metadata describes the model."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
import safetensors.torch
from msgspec.structs import replace
from safetensors import SafetensorError, safe_open
from torch import Tensor

from yolo_accel.errors import UserError
from yolo_accel.formats import FORMAT_VERSION, decode_versioned
from yolo_accel.models.graph import Architecture, Detector

METADATA_KEY = "yolo_accel"  # one key, because safetensors writes several in no fixed order


class Origin(msgspec.Struct, frozen=True):
    """Somebody's weights that a model derives from. Weights files get shared, so `name` is never a local path."""

    name: str
    licence: str | None = None  # None if unknown
    is_on_hub: bool = False  # `name` is its repository


class Description(msgspec.Struct, frozen=True):
    architecture: Architecture
    classes: list[str]
    imgsz: int
    format_version: int = FORMAT_VERSION
    origins: list[Origin] | None = None  # oldest first; empty for a model trained from nothing, None if unknown
    data_fingerprint: str | None = None  # of what it was trained on, so that `val` can hold out the same images


@dataclass(frozen=True)
class Weights:
    description: Description
    tensors: dict[str, Tensor]
    ignored: tuple[str, ...] = ()  # tensors of an imported file that have no part in the model

    def model(self) -> Detector:
        name = self.description.architecture.name
        if not any(key.startswith("head.") for key in self.tensors):
            raise UserError(f"These weights hold only the backbone of {name}.", "Train from them with --weights.")
        model = Detector(self.description.architecture, self.description.classes)
        try:
            model.load_state_dict(self.tensors)
        except RuntimeError as error:
            raise UserError(f"The weights do not fit {name}: {' '.join(str(error).split())[:300]}") from None
        return model.eval()

    def deriving_from(self, *origins: Origin) -> "Weights":
        return Weights(replace(self.description, origins=list(origins)), self.tensors, self.ignored)

    def to_bytes(self) -> bytes:
        return serialized(self.tensors, {METADATA_KEY: msgspec.json.encode(self.description).decode()})


def serialized(tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    # safetensors refuses channels_last, and tensors that share memory.
    dense = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(dense, metadata)


def read_safetensors(path: Path) -> Weights:
    try:
        with safe_open(path, "pt") as file:
            described = (file.metadata() or {}).get(METADATA_KEY)
            if described is None:
                raise UserError(f"{path} was not written by yolo-accel: it does not describe its model.")
            description = decode_versioned(described.encode(), Description, path)
            return Weights(description, {name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
    except (OSError, SafetensorError, msgspec.DecodeError) as error:
        raise UserError(f"{path} is damaged or cut short: {error}", "Copy or download it again.") from None
