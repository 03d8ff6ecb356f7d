"""Any timm model as a graph's first layer."""

import copy
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from yolo_accel.errors import UserError

STRIDES = (8, 16, 32)
_PROBE_SIZE = 64


class TimmBackbone(nn.Module):
    """Gives the maps of stride 8, 16 and 32, channels first."""

    mean: Tensor
    std: Tensor

    def __init__(self, inputs: int, name: str, pretrained: bool = False) -> None:
        super().__init__()
        import timm  # takes seconds, and most models never need it

        # A name with a source, such as `hf-hub:`, could come from a weights file and would be fetched.
        if ":" in name or not timm.is_model(name):
            raise UserError(f"timm has no model {name}.", "`timm.list_models(pretrained=True)` lists the names.")
        try:
            config: Any = timm.get_pretrained_cfg(name)
            any_size: dict[str, Any] = {"strict_img_size": False} if config.fixed_input_size else {}
            body: Any = timm.create_model(name, pretrained, features_only=True, out_indices=(-3, -2, -1), **any_size)
        except (RuntimeError, AssertionError, IndexError, TypeError) as error:
            if pretrained:  # it has been built without weights before, so the download is at fault
                raise
            raise UserError(f"timm/{name} cannot be a backbone: {error}", "Try timm/resnet18.a1_in1k.") from None
        self.body = body
        strides = tuple(body.feature_info.reduction())
        if strides != STRIDES:
            raise UserError(
                f"timm/{name} gives maps of strides {strides}, and the neck needs {STRIDES}.",
                "Choose a model with stages, such as a ResNet, a ConvNeXt or a Swin.",
            )
        # What is dropped at random would depend on how the batch is split among ranks.
        for module in self.body.modules():
            if isinstance(module, nn.Dropout):
                module.p = 0.0
            elif isinstance(module, timm.layers.DropPath):
                module.drop_prob = 0.0
        self.channels_last_output = "NHWC" in str(getattr(self.body, "output_fmt", ""))
        self.register_buffer("mean", torch.tensor(config.mean).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(config.std).view(1, 3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.body((images - self.mean) / self.std)
        return [features.permute(0, 3, 1, 2) for features in maps] if self.channels_last_output else maps

    @torch.no_grad()
    def fold(self) -> None:
        """Fold each BatchNorm into the convolution that feeds it, in eval mode, unless that changes the maps."""
        import timm

        probe = torch.arange(3 * _PROBE_SIZE**2, device=self.mean.device).sin().view(1, 3, _PROBE_SIZE, _PROBE_SIZE)
        body, calls = copy.deepcopy(self.body), []
        hooks = [
            module.register_forward_hook(lambda _, inputs, output, name=name: calls.append((name, inputs[0], output)))
            for name, module in body.named_modules()
            if type(module) in (nn.Conv2d, timm.layers.Conv2dSame, nn.BatchNorm2d, timm.layers.BatchNormAct2d)
        ]
        expected = body(probe)
        for hook in hooks:
            hook.remove()
        for (first, _, made), (second, taken, _) in pairwise(calls):
            conv, norm = body.get_submodule(first), body.get_submodule(second)
            if made is taken and isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                body.set_submodule(first, fuse_conv_bn_eval(conv, norm))
                body.set_submodule(second, getattr(norm, "act", nn.Identity()))
        # They change if something else reads a convolution's output too, as a shortcut may.
        if all((new - old).norm() <= 1e-4 * old.norm() for new, old in zip(body(probe), expected, strict=True)):
            self.body = body
