import pytest
import yaml

from tests.harness.jobs import ROOT
from yolo_accel.distributed.machine import gpus_are_hidden, select_devices
from yolo_accel.errors import UserError


@pytest.mark.parametrize(
    ("visible", "devices", "selected"),
    [(None, "2,3", "2,3"), ("4,5,6", "2,0", "6,4"), ("GPU-a,GPU-b", "1", "GPU-b"), ("4,5", "cpu", "")],
)
def test_devices_are_counted_among_those_that_a_scheduler_has_given(visible, devices, selected):
    env = {"CUDA_VISIBLE_DEVICES": visible} if visible else {}
    select_devices(devices, env)
    assert env == {"CUDA_VISIBLE_DEVICES": selected}


def test_another_job_s_gpu_is_refused():
    with pytest.raises(UserError, match="names GPU 2, but CUDA_VISIBLE_DEVICES shows only 2"):
        select_devices("2", {"CUDA_VISIBLE_DEVICES": "4,5"})


def test_our_config_for_the_cpu_is_not_taken_for_a_broken_gpu():
    ids = yaml.safe_load((ROOT / "accelerate_configs/two_cpu_processes.yaml").read_text())["gpu_ids"]
    assert gpus_are_hidden({"CUDA_VISIBLE_DEVICES": ids})
    assert not gpus_are_hidden({"CUDA_VISIBLE_DEVICES": "0,-1"}) and not gpus_are_hidden({})
