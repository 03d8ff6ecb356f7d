"""A mask as one polygon, which is all that a row of a YOLO label can hold."""

import cv2
import numpy as np

from yolo_accel.evaluation.masks import Mask

TOLERANCE = 0.5  # pixels


def outline(mask: Mask) -> np.ndarray:
    """Points [n, 2] in the image. Further parts and holes are reached by slits of no width."""
    # A contour runs through pixels' centres. Those of this grid are the mask's corners, so nothing is shaved off.
    corners = cv2.dilate(np.pad(mask.pixels().astype(np.uint8), (0, 1)), np.ones((2, 2), np.uint8))
    contours, _ = cv2.findContours(corners, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    rings = [cv2.approxPolyDP(contour, TOLERANCE, closed=True)[:, 0] for contour in contours]
    whole, *others = sorted((ring for ring in rings if len(ring) > 2), key=len, reverse=True) or [np.zeros((0, 2))]
    for ring in others:
        leave = np.square(whole - ring[0]).sum(1).argmin()
        enter = np.square(ring - whole[leave]).sum(1).argmin()
        whole = np.concatenate([whole[: leave + 1], ring[enter:], ring[: enter + 1], whole[leave:]])
    return whole + mask.box_xywh[:2]
