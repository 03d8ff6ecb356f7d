"""The random choices of a step, drawn for the whole batch so that the number of ranks changes none."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from yolo_accel.config import Config

HISTORY = 8  # a mosaic's partners were in the same slot at most this many steps ago
EMPTY = -1
WIDEST_MARGIN = 0.1  # of a box, on each side, over which its mask is learned too
MOST_PASTED = 8
LOWER_RIGHT = 3  # tiles are numbered upper left, upper right, lower left, lower right


class View(NamedTuple):
    ages: np.ndarray  # [B, 4]: how many steps ago each tile was loaded, or EMPTY
    to_plane: np.ndarray  # [B, 3, 3]: from the output to the plane, both measured from their centres in sides
    hsv: np.ndarray  # [B, 3]: hue shift in turns, saturation gain, value gain

    def take(self, rows: np.ndarray) -> "View":
        return View(*(column[rows] for column in self))


@dataclass(frozen=True)
class Plan:
    main: View
    blended: View
    blend: np.ndarray  # [B]: the share of `blended`; 0 where there is no mixup


@dataclass(frozen=True)
class MaskPlan:
    donor: View
    paste_seeds: np.ndarray  # [B]: picks the donor's objects; 0 where there is no copy-paste
    margins: np.ndarray  # [B, 4]: they vary so that in time a mask's grid of points visits all of it

    def pasted(self, slots: np.ndarray, image: np.ndarray) -> np.ndarray:
        """Of the donors' objects, whose `image` counts through `slots`, the rows of half of each one's."""
        chosen = []
        for number, seed in enumerate(self.paste_seeds[slots]):
            rows = np.random.default_rng(seed).permutation(np.flatnonzero(image == number))
            chosen.append(rows[: min(MOST_PASTED, -(-len(rows) // 2))])
        return np.concatenate(chosen)


def draw_plan(config: Config, step: int, batch_size: int, mixing: bool) -> Plan:
    """`mixing` is false once mosaic has closed."""
    random, partners = _partners(config, step, batch_size)
    is_mosaic = random.random(batch_size) < config.mosaic * mixing
    with_own = np.column_stack([np.zeros(batch_size, int), partners[:, :3]])
    hsv = _hsv(config, step, batch_size)
    main, blended = (_view(random, config, ages, is_mosaic, hsv) for ages in (with_own, partners[:, 3:7]))
    blend = random.beta(32, 32, batch_size) * (random.random(batch_size) < config.mixup * mixing)
    return Plan(main, blended, blend)


def draw_mask_plan(config: Config, step: int, batch_size: int, mixing: bool) -> MaskPlan:
    random = np.random.default_rng([config.seed, 2, step])
    unused = _partners(config, step, batch_size)[1][:, :-5:-1]  # by the main view: no object is pasted beside itself
    donor = _view(random, config, unused, random.random(batch_size) < config.mosaic, _hsv(config, step, batch_size))
    seeds = random.integers(1, 2**62, batch_size) * (random.random(batch_size) < config.copy_paste * mixing)
    return MaskPlan(donor, seeds, random.uniform(0, WIDEST_MARGIN, (batch_size, 4)))


def _partners(config: Config, step: int, batch_size: int) -> tuple[np.random.Generator, np.ndarray]:
    """The step's generator, and its first draw: for each slot, the ages of earlier images in a random order."""
    random = np.random.default_rng([config.seed, 1, step])
    return random, random.permuted(np.tile(np.arange(1, HISTORY + 1), (batch_size, 1)), axis=1)


def _hsv(config: Config, step: int, batch_size: int) -> np.ndarray:
    """The same for all of a sample's views, or its colours would give a pasted object away."""
    reach = np.array([config.hsv_h, config.hsv_s or 0, config.hsv_v or 0])
    return np.random.default_rng([config.seed, 3, step]).uniform(-reach, reach, (batch_size, 3)) + np.array([0, 1, 1])


def _view(
    random: np.random.Generator, config: Config, ages: np.ndarray, is_mosaic: np.ndarray, hsv: np.ndarray
) -> View:
    count = len(ages)

    def within(reach: float, *shape: int) -> np.ndarray:
        return random.uniform(-reach, reach, (count, *shape))

    def identity() -> np.ndarray:
        return np.tile(np.eye(3), (count, 1, 1))

    alone = np.full_like(ages, EMPTY)
    alone[:, LOWER_RIGHT] = ages[:, 0]
    ages = np.where(is_mosaic[:, None], random.permuted(ages, axis=1), alone)

    look_at, turn, shear, shift, tilt = (identity() for _ in range(5))
    look_at[:, :2, 2] = within(0.5, 2) * is_mosaic[:, None]
    angle, scale = np.radians(within(config.degrees)), 1 + within(config.scale or 0)
    turn[:, 0, 0] = turn[:, 1, 1] = np.cos(angle) * scale
    turn[:, 1, 0] = np.sin(angle) * scale
    turn[:, 0, 1] = -turn[:, 1, 0]
    shear[:, [0, 1], [1, 0]] = np.tan(np.radians(within(config.shear, 2)))
    shift[:, :2, 2] = within(config.translate, 2)
    shift[:, [0, 1], [0, 1]] = np.where(random.random((count, 2)) < [config.fliplr, config.flipud], -1, 1)
    tilt[:, 2, :2] = within(config.perspective * 640, 2)
    return View(ages, np.linalg.inv(shift @ shear @ turn @ look_at) @ tilt, hsv)


def in_pixels(view: View, tile_sizes: np.ndarray, tile_side: int, side: int) -> np.ndarray:
    """[n, 3, 3], from output pixels to plane pixels. A lone tile is looked at in its middle, not at its corner."""
    to_sides = np.array([[1 / side, 0, -0.5], [0, 1 / side, -0.5], [0, 0, 1]])
    to_pixels = np.tile(np.diag([tile_side, tile_side, 1.0]), (len(view.ages), 1, 1))
    to_pixels[:, :2, 2] = tile_sizes[:, LOWER_RIGHT] / 2 * (view.ages[:, :1] == EMPTY)
    return to_pixels @ view.to_plane @ to_sides
