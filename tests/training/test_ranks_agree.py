"""The number of ranks changes neither the gradient nor the score."""

import json

import pytest
import torch

from tests.harness import tiny
from tests.harness.jobs import CLI, Fault, metrics_of
from yolo_accel.data.order import Order

KEEP_GRADIENT = Fault(
    "import torch; torch.save(the('Learner').gradients.clone(), folder / 'gradient')", phase="data", step=1
)
PLAIN = ("--freeze-bn", "--precision", "fp32", "--epochs", 1, "--clip-norm", 0)


@pytest.mark.parametrize("rank_1_has_objects", [True, False])
def test_gradients_on_two_ranks_and_in_micro_batches_equal_those_on_one(train, tmp_path, rank_1_has_objects):
    on_rank_1 = Order(18, 5, seed=0).indices(0)[1::2]
    data = tiny.write_data(tmp_path / "data", labelled=lambda index: rank_1_has_objects or index not in on_rank_1)
    mixing = () if rank_1_has_objects else ("--mosaic", 0, "--mixup", 0)
    variants = [("--processes", 1), ("--processes", 2), ("--micro-batch", 2)]
    jobs = [
        train(
            *PLAIN,
            *mixing,
            *variant,
            "--data",
            data,
            "--out",
            tmp_path / variant[0] / str(variant[1]),
            faults=[KEEP_GRADIENT],
        ).finish()
        for variant in variants[: 2 + rank_1_has_objects]
    ]
    one, *others = (torch.load(job.folder / "gradient") for job in jobs)
    assert one.norm() > 0.1
    for other in others:
        assert (other - one).norm() < 1e-5 * one.norm()


@pytest.mark.parametrize("images", [21, 2])
def test_each_image_is_scored_once_on_any_number_of_ranks(train, start, tmp_path, undisturbed, images):
    """With 2 images, one of three ranks has none, and another has no objects."""
    data = tiny.write_data(tmp_path / "data", val=images, labelled=lambda index: index != 1, seed=1)
    weights = undisturbed(1) / "weights/last.safetensors"
    alone = json.loads(start(*CLI, "val", weights, "--data", data, "--json").finish().output.splitlines()[-1])
    assert (alone["images"], alone["ap"] > 0) == (images, True)
    for ranks in (1, 2, 3) if images == 21 else (3,):
        options = (
            "--weights",
            weights,
            "--data",
            data,
            "--lr",
            0,
            "--processes",
            ranks,
            "--out",
            tmp_path / str(ranks),
        )
        train(*PLAIN, *options).finish()
        (line,) = metrics_of(tmp_path / str(ranks))
        assert (line["ap"], line["ap50"]) == (alone["ap"], alone["ap50"])


def test_more_ranks_than_training_images(train, run, tmp_path):
    train("--data", tiny.write_data(tmp_path / "data", train=2, val=2), "--processes", 3).finish()
    assert [line["step"] for line in metrics_of(run)] == [1, 2, 3, 4, 5]
