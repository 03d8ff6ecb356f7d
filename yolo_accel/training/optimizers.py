"""Fused optimizers over flat parameters. Each skips its step, without asking the host, if `found_inf` is set."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn

from yolo_accel.config import Config
from yolo_accel.training.parameters import FlatParameters, padded

SECOND_BETA = 0.99  # runs are short, and 0.999 would remember their first steps to the end
# Each quintic is the minimax one for the range that the last leaves (Amsel et al., 2025). These three take singular
# values from 0.012..1.02 to 0.77..1.23.
NEWTON_SCHULZ = ((7.866, -21.997, 15.602), (3.495, -2.521, 0.483), (2.532, -1.812, 0.409))
ROWS_AT_ONCE = 64  # the cost grows with the rows that are made orthogonal to each other
# Root mean squares, in learning rates. What is trained already would be worn away by steps of the usual size.
NEW_UPDATE_SIZE, PRETRAINED_UPDATE_SIZE = 0.2, 0.08


def make_optimizer(
    config: Config, flat: FlatParameters, gradients: Tensor, fast_dtype: torch.dtype
) -> torch.optim.Optimizer:
    """One group, and one tensor, for each role. All state exists from the start, so every checkpoint has one shape."""
    groups = []
    for role, names in flat.roles.items():
        span = flat.span(names)
        parameter = nn.Parameter(flat.values[span])
        parameter.grad = gradients[span]
        groups.append(
            {
                "params": [parameter],
                "start": span.start,
                "lr_share": config.pretrained_lr if role.pretrained else 1.0,
                "weight_decay": 0.0 if role.kind == "vector" else config.weight_decay,
                "matrices": [flat.places[name].shape for name in names] if role.kind == "hidden" else [],
                "update_size": PRETRAINED_UPDATE_SIZE if role.pretrained else NEW_UPDATE_SIZE,
            }
        )
    optimizer: torch.optim.Optimizer
    if config.optimizer == "sgd":
        momentum = config.momentum or 1e-12  # with none at all, torch would keep no state
        optimizer = torch.optim.SGD(groups, momentum=momentum, nesterov=True, fused=True)
    elif config.optimizer == "adamw":
        optimizer = torch.optim.AdamW(groups, betas=(config.momentum, SECOND_BETA), fused=True)
    else:
        optimizer = Muon(groups, (config.momentum, SECOND_BETA), fast_dtype)
    for group in optimizer.param_groups:
        (parameter,) = group["params"]
        if config.optimizer == "sgd" or (config.optimizer == "muon" and group["matrices"]):
            optimizer.state[parameter] = {"momentum_buffer": torch.zeros_like(parameter)}
        else:
            moments = {key: torch.zeros_like(parameter) for key in ("exp_avg", "exp_avg_sq")}
            optimizer.state[parameter] = moments | {"step": parameter.new_zeros(())}
    return optimizer


class Muon(torch.optim.AdamW):
    """Orthogonalised momentum for hidden matrices (Jordan et al., 2024), and AdamW for the rest.

    Every matrix's update has the same size for each element (Liu et al., 2025), so one learning rate serves both.
    """

    def __init__(self, groups: list[dict[str, Any]], betas: tuple[float, float], dtype: torch.dtype) -> None:
        super().__init__(groups, betas=betas, fused=True)
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        groups = self.param_groups
        for group in groups:
            if group["matrices"]:
                self._update_matrices(group, 1 - self.found_inf)  # type: ignore[attr-defined]
        self.param_groups = [group for group in groups if not group["matrices"]]
        super().step()
        self.param_groups = groups

    def _update_matrices(self, group: dict[str, Any], goes_ahead: Tensor) -> None:
        (parameter,), beta = group["params"], group["betas"][0]
        gradient, momentum = parameter.grad.nan_to_num(0, 0, 0), self.state[parameter]["momentum_buffer"]
        momentum.lerp_(gradient, (1 - beta) * goes_ahead)
        update, start = gradient.lerp_(momentum, beta), 0
        for (rows, columns), alike in itertools.groupby(group["matrices"], _block_shape):
            count, size = sum(shape[0] for shape in alike) // rows, rows * columns
            spaced = update[start : start + count * padded(size)].view(count, -1)  # a cut-up matrix has no padding
            blocks = spaced[:, :size].view(count, rows, columns)
            scale = group["update_size"] * max(rows, columns) ** 0.5
            torch.mul(orthogonalised(blocks.to(self.dtype)), scale, out=blocks)
            start += spaced.numel()
        parameter.addcmul_(update.add_(parameter, alpha=group["weight_decay"]), goes_ahead, value=-group["lr"])


def _block_shape(shape: torch.Size) -> tuple[int, int]:
    return ROWS_AT_ONCE if shape[0] % ROWS_AT_ONCE == 0 else shape[0], shape[1:].numel()


def orthogonalised(matrices: Tensor) -> Tensor:
    """[n, rows, columns], with every singular value pushed close to 1."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for a, b, c in NEWTON_SCHULZ:
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if is_tall else x
