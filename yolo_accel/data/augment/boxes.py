"""Where a view puts the boxes."""

import numpy as np

SMALLEST_SIDE = 2  # pixels
SMALLEST_VISIBLE_SHARE = 0.1
BEFORE_ORIGIN = np.array([[1, 1], [0, 1], [1, 0], [0, 0]])  # by tile: whether it lies left of, and above, the origin
_CORNERS = np.array([[0, 1], [2, 1], [2, 3], [0, 3]])


def move_boxes(
    fractions_xyxy: np.ndarray, tile: np.ndarray, tile_sizes: np.ndarray, to_output: np.ndarray, side: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each argument has a row an object. Gives boxes in output pixels, and which show enough to be learned."""
    corners = (fractions_xyxy[:, _CORNERS] - BEFORE_ORIGIN[tile][:, None]) * tile_sizes[:, None]
    moved = corners @ to_output[:, :, :2].transpose(0, 2, 1) + to_output[:, None, :, 2]
    depth = moved[..., 2:]
    points = moved[..., :2] / depth.clip(min=1e-6)
    whole = np.concatenate([points.min(1), points.max(1)], 1)
    visible = whole.clip(0, side)
    whole_size, visible_size = whole[:, 2:] - whole[:, :2], visible[:, 2:] - visible[:, :2]
    keep = (
        (depth > 0).all((1, 2))  # not beyond the horizon of a tilted view
        & (visible_size >= SMALLEST_SIDE).all(1)
        & (visible_size.prod(1) >= SMALLEST_VISIBLE_SHARE * whole_size.prod(1))
    )
    return visible.astype(np.float32), keep
