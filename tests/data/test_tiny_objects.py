import numpy as np

from yolo_accel.data.tiny_objects import on_tiny_objects


def test_many_tiny_objects_are_pointed_out_and_a_few_are_not():
    large, thin = [30.0, 20.0], [30.0, 3.0]
    assert "At 224 px, 25% of the objects" in on_tiny_objects(np.array([thin, *[large] * 3]), 224)
    assert on_tiny_objects(np.array([thin, *[large] * 19]), 224) is None
    assert on_tiny_objects(np.zeros((0, 2)), 224) is None
