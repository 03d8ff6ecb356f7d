import pytest

from yolo_accel.config import Config
from yolo_accel.data.order import Order
from yolo_accel.data.schedule import Schedule
from yolo_accel.defaults import Facts, with_defaults


def schedule(**options):
    return Schedule(Config(epochs=10, lr=1, final_lr=0.1, warmup_epochs=2, **options), Order(100, 10, 0), stride=32)


@pytest.mark.parametrize(("shape", "at_three_quarters"), [("linear", 0.325), ("cosine", 0.232)])
def test_the_rate_warms_up_and_falls_to_its_last_value(shape, at_three_quarters):
    rates = list(map(schedule(schedule=shape).lr, range(100)))
    assert rates[:20] == sorted(rates[:20]) and rates[19:] == sorted(rates[19:], reverse=True)
    assert [rates[0], rates[74], rates[99]] == pytest.approx([0.05, at_three_quarters, 0.1], abs=0.005)


def test_the_last_epoch_is_always_validated():
    assert [epoch for epoch in range(1, 11) if schedule(val_every=4).validates(epoch)] == [4, 8, 10]
    assert [epoch for epoch in range(1, 11) if schedule(val_every=0).validates(epoch)] == [10]


def test_multi_scale_keeps_to_the_stride():
    assert set(map(schedule(multi_scale=True, imgsz=128).side, range(100))) == {64, 96, 128, 160, 192}


def test_defaults_fill_only_what_was_left_out_and_the_rate_follows_the_batch():
    small, large = (
        with_defaults(Config(batch_size=size, close_mosaic=0), Facts(1000, 100, gpus=1)) for size in (8, 32)
    )
    assert (small.close_mosaic, large.lr / small.lr) == (0, pytest.approx(2))
    assert [
        with_defaults(Config(), Facts(images, 50, gpus)).batch_size for images, gpus in [(200, 1), (118_000, 8)]
    ] == [16, 256]
