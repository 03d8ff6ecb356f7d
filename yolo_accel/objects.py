"""The labels of a batch, as augmentation hands them to a loss."""

from typing import NamedTuple

from torch import Tensor


class Objects(NamedTuple):
    """One row an object, whatever its image. Rows with an empty box are padding, which keeps the shapes few."""

    image: Tensor  # [T], index in the batch
    classes: Tensor  # [T]
    boxes_xyxy: Tensor  # [T, 4], pixels

    @property
    def real(self) -> Tensor:
        return self.boxes_xyxy[:, 2] > self.boxes_xyxy[:, 0]
