"""Validation during a run: the averaged weights, each image on one rank, and one score for all."""

import copy
from collections.abc import Callable
from itertools import chain

import torch
from datasets import Dataset
from torch import Tensor

from yolo_accel.data.loader import Loader
from yolo_accel.distributed.group import Group
from yolo_accel.evaluation.detect import Detections, Found
from yolo_accel.evaluation.network import TorchNetwork
from yolo_accel.evaluation.scoring import Matching, Scorer, Scores
from yolo_accel.models.graph import Detector


class Validator:
    def __init__(
        self,
        model: Detector,
        split: Dataset,
        loader: Loader,
        group: Group,
        device: torch.device,
        micro_batch: int | None,
    ) -> None:
        """`model` is copied, so give it before Accelerate has patched its forward."""
        self.model, self.group, self.device = copy.deepcopy(model).to(device), group, device
        # Without gradients an image needs far less memory, but a run that has run out of it must shrink here too.
        self.detections = Detections(loader, model.stride, device, micro_batch and 2 * micro_batch)
        self.scorer = Scorer(split, model.classes, model.architecture.task) if group.rank == 0 else None
        self.samples = loader.samples
        self.latest: Matching | None = None  # on rank 0

    def __call__(self, weights: dict[str, Tensor], wants_to_stop: Callable[[], bool]) -> Scores | None:
        """None, on every rank, if one of them was asked to stop. A resumed run then validates again."""
        self.model.load_state_dict(weights)
        found, stopped = [], False
        for in_image in self.detections.of(TorchNetwork(self.model, self.device), self.group.rank, self.group.ranks):
            self.group.watch.tick()
            found.append(in_image)
            if stopped := wants_to_stop():
                break
        gathered = self.group.gather(None if stopped else found)
        if any(share is None for share in gathered):
            return None
        self.group.watch.enter("scoring")
        self.latest = self.scorer.match(Found.joined(chain(*gathered))) if self.scorer else None
        return self.group.from_first(self.latest.scores if self.latest else None)
