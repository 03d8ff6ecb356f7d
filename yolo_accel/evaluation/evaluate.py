"""What `yolo-accel val` does: score saved weights on a split."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from yolo_accel.data.images import UnreadableImage
from yolo_accel.data.load import DetectionData
from yolo_accel.data.loader import Loader
from yolo_accel.data.masks import require_masks
from yolo_accel.data.samples import Samples
from yolo_accel.errors import UserError
from yolo_accel.evaluation.detect import Detections, Found
from yolo_accel.evaluation.network import Network
from yolo_accel.evaluation.scoring import Scorer, Scores
from yolo_accel.evaluation.suppression import FOR_SCORING
from yolo_accel.models.transfer import match_classes

_SPLIT_NAMES = {"valid": "val", "validation": "val"}


@dataclass(frozen=True)
class Evaluation:
    data: DetectionData
    split: str
    detections: Found
    scores: Scores

    def as_coco_results(self) -> list[dict[str, Any]]:
        """With the data's own ids."""
        images, categories = self.data.image_ids(self.split), self.data.category_ids_of(self.split)
        results = [
            {"image_id": images[int(image)], "category_id": categories[int(category)], "bbox": box, "score": score}
            for image, *box, score, category in self.detections.rows.tolist()
        ]
        table = self.data.splits[self.split].data
        sizes = list(zip(table["height"].to_pylist(), table["width"].to_pylist(), strict=True))
        for result, image, mask in zip(results, self.detections.rows[:, 0], self.detections.masks, strict=False):
            result["segmentation"] = {"size": sizes[int(image)], "counts": mask}
        return results


def evaluate(network: Network, data: DetectionData, split: str, imgsz: int, say: Callable[[str], None]) -> Evaluation:
    split = _SPLIT_NAMES.get(split, split)
    if split not in data.splits:
        raise UserError(f"The data has no split `{split}`.", f"It has: {', '.join(data.splits)}.")
    step = network.padding_step(imgsz)
    if network.task == "segment":
        require_masks({split: data.splits[split]})
    in_data, note = match_classes(network.classes, data.classes)
    for line in filter(None, [note, network.caveat(FOR_SCORING)]):
        say(line)
    detections = Detections(Loader(Samples(data.splits[split], imgsz, "none"), workers=2), step, network.device)
    images = detections.of(network)
    try:
        found = Found.joined(tqdm(images, "Validating", len(data.splits[split]), leave=False, disable=None))
    except UnreadableImage as error:
        raise UserError(f"Cannot read {error}.", "Repair or remove the image.") from None
    found.rows[:, 6] = np.array(in_data)[found.rows[:, 6].astype(int)]
    found = found.take(np.flatnonzero(found.rows[:, 6] >= 0))
    return Evaluation(data, split, found, Scorer(data.splits[split], data.classes, network.task)(found))
