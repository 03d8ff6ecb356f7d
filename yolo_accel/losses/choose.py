"""The loss that belongs to a model's head."""

from yolo_accel.config import Config
from yolo_accel.losses.anchor_free import AnchorFreeLoss
from yolo_accel.models.graph import Detector


def loss_for(model: Detector, config: Config) -> AnchorFreeLoss:
    return AnchorFreeLoss(config.box_gain, config.class_gain, config.distribution_gain)
