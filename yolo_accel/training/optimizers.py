"""Fused optimizers over flat parameters. Each skips its step, without asking the host, if `found_inf` is set."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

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
        is_orthogonalised = config.optimizer == "muon" and role.kind == "hidden"
        groups.append(
            {
                "params": [parameter],
                "start": span.start,
                "lr_share": config.pretrained_lr if role.pretrained else 1.0,
                "weight_decay": 0.0 if role.kind == "vector" else config.weight_decay,
                "matrices": [flat.places[name].shape for name in names] if is_orthogonalised else [],
                "update_size": PRETRAINED_UPDATE_SIZE if role.pretrained else NEW_UPDATE_SIZE,
            }
        )
    return FlatOptimizer(groups, config.optimizer == "sgd", config.momentum, fast_dtype)


class FlatOptimizer(torch.optim.Optimizer):
    """SGD or AdamW, and for groups with `matrices`, Muon's orthogonalised momentum (Jordan et al., 2024).

    Every matrix's update has the same size for each element (Liu et al., 2025), so AdamW's learning rate serves it too.
    torch's functions do the rest. Its classes would import the compiler, which is a quarter of a run's start.
    """

    _step_supports_amp_scaling = True  # the loss scaler then sets `found_inf`, and does not wait for the device
    found_inf: Tensor

    def __init__(self, groups: list[dict[str, Any]], is_sgd: bool, momentum: float, dtype: torch.dtype) -> None:
        self.is_sgd, self.momentum, self.dtype = is_sgd, momentum, dtype
        super().__init__(groups, {})

    def add_param_group(self, group: dict[str, Any]) -> None:
        self.param_groups.append(group)
        (parameter,) = group["params"]
        if self.is_sgd or group["matrices"]:
            self.state[parameter] = {"momentum_buffer": torch.zeros_like(parameter)}
        else:
            moments = {key: torch.zeros_like(parameter) for key in ("exp_avg", "exp_avg_sq")}
            self.state[parameter] = moments | {"step": parameter.new_zeros(())}

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """The gradients have been unscaled already."""
        for group in self.param_groups:
            (parameter,) = group["params"]
            state, tensors = self.state[parameter], ([parameter], [parameter.grad])
            shared = {"lr": group["lr"], "weight_decay": group["weight_decay"], "found_inf": self.found_inf}
            shared |= {"fused": True, "maximize": False}
            if group["matrices"]:
                self._update_matrices(group, 1 - self.found_inf)
            elif self.is_sgd:
                momentum = self.momentum or 1e-12  # with none at all, torch would keep no state
                sgd(*tensors, [state["momentum_buffer"]], momentum=momentum, dampening=0, nesterov=True, **shared)
            else:
                moments: Any = [state["exp_avg"]], [state["exp_avg_sq"]], [], [state["step"]]
                adamw(*tensors, *moments, beta1=self.momentum, beta2=SECOND_BETA, eps=1e-8, amsgrad=False, **shared)

    def _update_matrices(self, group: dict[str, Any], goes_ahead: Tensor) -> None:
        (parameter,), beta = group["params"], self.momentum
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
