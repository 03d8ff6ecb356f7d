"""What a CPU can check of a GPU's step: nothing reads a tensor's values, and no shape changes from step to step."""

import sys

import pytest

from tests.harness import tiny

# In a process of its own, since Accelerate's state and torch's threads are global.
PREAMBLE = """
import sys, torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from yolo_accel.runs.folder import Run
from yolo_accel.training.profiling import stepper_for

stepper = stepper_for(Run.existing(sys.argv[1]))
learner = stepper.learner
"""
NEVER_READS = """
class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.shapes, self.reads = [], []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        tensors = [x for x in tree_leaves(args) if isinstance(x, torch.Tensor)]
        self.shapes.append((operator, [x.shape for x in tensors]))
        is_plain_index = operator == torch.ops.aten.index.Tensor and all(x.dtype != torch.bool for x in tensors[1:])
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operator.tags} and not is_plain_index:
            self.reads.append(operator)
        return operator(*args, **(kwargs or {}))

with Recorder() as control:
    x = torch.ones(2)
    x[x > 0].sum().item()
assert len(control.reads) == 2

with Recorder() as whole:
    stepper.take(3)
assert len(whole.shapes) > 500 and not whole.reads, whole.reads

passes = []
for step, micro_batches in zip(range(3), stepper.batches.starting_at(0)):
    made = list(micro_batches)
    with Recorder() as one:
        learner.accumulate(step, made)
        learner.update(step, False)
    passes.append((len(made[0].objects.image), made[0].objects.boxes_xyxy.sum().item(), one.shapes))
(rows, first, shapes), *others = passes
alike = [other for other in others if other[0] == rows]
assert alike and all(boxes != first and other_shapes == shapes for _, boxes, other_shapes in alike)
"""
ONE_GRAPH = """
images, objects = next(next(stepper.batches.starting_at(0)))
whole = torch.compile(lambda: learner.loss(learner.model(images), objects)[0], backend="eager", fullgraph=True)
assert whole().isfinite().all()
"""


@pytest.fixture
def segmenter(train, run, tmp_path):
    data = tiny.write_data(tmp_path / "data", polygons=True)
    train("--data", data, "--task", "segment", "--copy-paste", 0.5, "--mixup", 0.5, "--processes", 1).finish()
    return run


def test_a_detectors_step_reads_no_value_and_keeps_its_shapes(start, undisturbed):
    start(sys.executable, "-c", PREAMBLE + NEVER_READS, undisturbed(1)).finish()


@pytest.mark.slow
def test_a_segmenters_step_reads_no_value_and_keeps_its_shapes(start, segmenter):
    start(sys.executable, "-c", PREAMBLE + NEVER_READS, segmenter).finish()


@pytest.mark.slow
def test_the_model_and_its_loss_are_one_graph(start, undisturbed):
    start(sys.executable, "-c", PREAMBLE + ONE_GRAPH, undisturbed(1)).finish()
