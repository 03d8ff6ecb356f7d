"""Binary cross-entropy where nearly every target is 0, so that no dense target has to be made."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class CrossEntropy:
    """The loss is linear in the target: it is `at_zero(logit) + target * slope(logit)`."""

    positive_weight: float = 1.0
    smoothing: float = 0.0

    def at_zero(self, logits: Tensor) -> Tensor:
        return F.softplus(logits)

    def slope(self, logits: Tensor) -> Tensor:
        return (self.positive_weight - 1) * F.softplus(-logits) - logits

    def class_slope(self, logits: Tensor, classes: Tensor) -> Tensor:
        """From logits [T, K, classes] and each row's class [T], the slope [T, K] towards that class."""
        is_right = classes[:, None, None] == torch.arange(logits.shape[-1], device=logits.device)
        return (self.slope(logits) * (is_right * (1 - self.smoothing) + self.smoothing / 2)).sum(-1)
