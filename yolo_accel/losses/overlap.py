"""How well boxes overlap. Boxes are xyxy in the last dimension, and the other dimensions broadcast."""

import math

import torch
from torch import Tensor

EPSILON = 1e-7


def iou(a: Tensor, b: Tensor) -> Tensor:
    ax1, ay1, ax2, ay2 = a.unbind(-1)
    bx1, by1, bx2, by2 = b.unbind(-1)
    width = (torch.minimum(ax2, bx2) - torch.maximum(ax1, bx1)).clamp(min=0)
    height = (torch.minimum(ay2, by2) - torch.maximum(ay1, by1)).clamp(min=0)
    shared = width * height
    return shared / ((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared + EPSILON)


def complete_iou(a: Tensor, b: Tensor) -> Tensor:
    """IoU, less penalties for the distance between the centres and for unlike shapes (Zheng et al., 2020)."""
    overlap = iou(a, b)
    hull = torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])
    offset = (a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]) / 2
    distance = offset.square().sum(-1) / (hull.square().sum(-1) + EPSILON)
    shape = (2 / math.pi * (_diagonal_angle(a) - _diagonal_angle(b))).square()
    shape_weight = (shape / (1 - overlap + shape + EPSILON)).detach()
    return overlap - distance - shape_weight * shape


def _diagonal_angle(boxes: Tensor) -> Tensor:
    return torch.atan((boxes[..., 2] - boxes[..., 0]) / (boxes[..., 3] - boxes[..., 1] + EPSILON))
