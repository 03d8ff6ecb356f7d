"""Where the labels of a picture's shapes go, and which of them there is room for."""

from typing import NamedTuple

from yolo_accel.report.stored import Picture, Shape

HEIGHT, LETTER_WIDTH = 44, 21  # in a picture's units, at page.css's size of type
LONGEST_NAME = 20


class Label(NamedTuple):
    shape: Shape
    text: str
    x: int
    y: int  # of the baseline
    is_shown: bool  # or else only under the pointer, and when the picture is enlarged


def placed(picture: Picture, shapes: list[Shape], most_shown: int) -> list[Label]:
    """Earlier shapes come first."""
    labels: list[Label] = []
    taken: list[tuple[int, int, int]] = []
    for shape in shapes:
        text = shape.name if len(shape.name) <= LONGEST_NAME else f"{shape.name[: LONGEST_NAME - 1]}…"
        text += "" if shape.score is None else f" {shape.score:#.2g}"
        (left, top, *_), width = shape.box_xywh, LETTER_WIDTH * len(text)
        x, y = max(0, min(left, picture.size[0] - width)), top - 10 if top > HEIGHT else top + HEIGHT - 6
        is_shown = len(taken) < most_shown and not any(
            x < end and start < x + width and abs(y - baseline) < HEIGHT for start, end, baseline in taken
        )
        taken += [(x, x + width, y)] * is_shown
        labels.append(Label(shape, text, x, y, is_shown))
    return labels
