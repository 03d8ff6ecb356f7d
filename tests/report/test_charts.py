import pytest

from yolo_accel.report.charts import Chart, Line


@pytest.mark.parametrize("from_zero", [True, False])
@pytest.mark.parametrize("values", [[0], [2, 2], [-1, -1], [0.3, 0.6], [1e-30], [1e30, 1e-30], [3.0001, 3.0002] * 1500])
def test_every_point_is_in_view_between_a_few_ticks(values, from_zero):
    chart = Chart("", [Line("", list(enumerate(values, 1)))], from_zero=from_zero)
    for axis, numbers in ((chart.x, [1, len(values)]), (chart.y, values)):
        assert all(0 <= axis.place(number) <= 100 for number in numbers)
        assert 2 <= len({label for _, label in axis.ticks}) == len(axis.ticks) <= 7
