import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from yolo_accel.data.order import Order


@settings(derandomize=True, deadline=None)
@given(images=st.integers(1, 60), batch_size=st.integers(1, 70), seed=st.integers(0, 2**40), epoch=st.integers(0, 9))
def test_an_epoch_trains_on_every_image_once(images, batch_size, seed, epoch):
    order = Order(images, batch_size, seed)
    steps = range(epoch * order.steps_per_epoch, (epoch + 1) * order.steps_per_epoch)
    assert sorted(np.concatenate([order.indices(step)[: order.count(step)] for step in steps])) == list(range(images))


def test_epochs_and_seeds_differ():
    orders = [Order(50, 50, seed).indices(step).tolist() for seed in (0, 1) for step in (0, 1)]
    assert len({tuple(order) for order in orders}) == 4
