"""The loss that belongs to a model's head."""

from yolo_accel.config import Config
from yolo_accel.losses.anchor_free import AnchorFreeLoss
from yolo_accel.losses.anchored import AnchorLoss
from yolo_accel.losses.cross_entropy import CrossEntropy
from yolo_accel.losses.masks import MaskLoss
from yolo_accel.models.anchor_head import AnchorHead
from yolo_accel.models.graph import Detector
from yolo_accel.models.mask_head import MaskHead

Loss = AnchorFreeLoss | AnchorLoss | MaskLoss
BOX_GAINS = {"Anchor": 0.05, "AnchorFree": 7.5}
CLASS_GAINS = {"Anchor": 0.5, "AnchorFree": 1.0}


def loss_for(model: Detector, config: Config) -> Loss:
    kind = model.architecture.head.block
    box_gain = BOX_GAINS[kind] if config.box_gain is None else config.box_gain
    class_gain = CLASS_GAINS[kind] if config.class_gain is None else config.class_gain
    class_loss = CrossEntropy(config.class_positive_weight, config.label_smoothing)
    if isinstance(model.head, AnchorHead):
        gains = (box_gain, class_gain, config.object_gain)
        return AnchorLoss(
            model.head, gains, config.anchor_ratio, class_loss, CrossEntropy(config.object_positive_weight)
        )
    loss = AnchorFreeLoss((box_gain, class_gain, config.distribution_gain), class_loss)
    return MaskLoss(loss, config.mask_gain, model.head.prototype_stride) if isinstance(model.head, MaskHead) else loss
