"""What only a GPU can show. With one GPU, two ranks share it through gloo."""

import json

import pytest
import torch
from safetensors.torch import load_file

from tests.harness.jobs import CLI, TORCHRUN, Fault, incidents_of, metrics_of, result_of, status_of

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ON_GPU = {"CUDA_VISIBLE_DEVICES": None}
NCCL = [*TORCHRUN, "--standalone", "--nproc-per-node", 1]


@pytest.mark.parametrize(
    ("precision", "optimizer"), [("bf16", "muon"), ("fp16", "adamw"), ("fp16", "muon"), ("fp32", "sgd")]
)
def test_a_deterministic_run_resumes_to_the_same_bits_with_or_without_graphs(train, tmp_path, precision, optimizer):
    options = ("--deterministic", "--precision", precision, "--optimizer", optimizer, "--processes", 1)
    train(*options, "--out", "whole", env=ON_GPU).finish()
    count_graphs = Fault("(folder / 'graphs').write_text(str(len(the('Replayed').graphs)))", step=19)
    job = train(
        *options, "--out", "killed", "--cuda-graphs", env=ON_GPU, faults=[Fault("die(9)", step=6), count_graphs]
    ).finish()
    assert int((job.folder / "graphs").read_text()) > 0
    assert result_of(tmp_path / "killed") == result_of(tmp_path / "whole")
    scalers = [
        json.loads((tmp_path / name / "checkpoints/step-00000020/state.json").read_text())["scaler"]
        for name in ("whole", "killed")
    ]
    assert scalers[0] == scalers[1] and bool(scalers[0]) == (precision == "fp16")


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_step_never_waits_for_the_device(train, precision):
    mode = "import torch; torch.cuda.set_sync_debug_mode({!r})"
    faults = [Fault(mode.format("error"), phase="data", step=17), Fault(mode.format("default"), phase="data", step=19)]
    train("--save-every-steps", 1000, "--precision", precision, "--max-restarts", 0, env=ON_GPU, faults=faults).finish()


def test_an_overflow_in_fp16_lowers_the_scale_and_is_no_incident(train, run):
    overflow = "the('Learner').accelerator.scaler._scale.fill_(2.0**24)"
    train("--precision", "fp16", env=ON_GPU, faults=[Fault(overflow, step=3)]).finish()
    assert json.loads((run / "checkpoints/step-00000020/state.json").read_text())["scaler"]["scale"] < 2**24
    assert not incidents_of(run)
    assert all(tensor.isfinite().all() for tensor in load_file(run / "weights/last.safetensors").values())


def test_with_sync_bn_two_ranks_train_as_one_does(train, tmp_path):
    """Batches of 17 leave a last one in which rank 1 has no image."""
    options = ("--batch-size", 17, "--epochs", 2, "--precision", "fp32", "--optimizer", "sgd", "--lr", 0.001)
    env = ON_GPU | {"NVIDIA_TF32_OVERRIDE": "0"}
    variants = {"one": ("--processes", 1), "shared": ("--processes", 2, "--sync-bn"), "apart": ("--processes", 2)}
    for job in [train(*options, *variant, "--out", name, env=env) for name, variant in variants.items()]:
        job.finish()
    one, shared, apart = (
        load_file(tmp_path / name / "weights/last.safetensors")["layers.3.bn.running_mean"] for name in variants
    )
    assert (shared - one).norm() < 0.05 * (apart - one).norm()


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_rank_with_no_images_takes_part_in_mixed_precision(train, run, precision):
    train(
        "--batch-size", 1, "--epochs", 1, "--processes", 2, "--sync-bn", "--precision", precision, env=ON_GPU
    ).finish()
    assert not incidents_of(run, "crash")


def test_a_stall_on_nccl_is_reported_with_the_flight_record(train, run):
    collective_then_hang = "import torch; torch.distributed.all_reduce(the('Learner').bucket); time.sleep(1000)"
    train("--stall-timeout", 6, under=NCCL, env=ON_GPU, faults=[Fault(collective_then_hang, step=19)]).finish(1)
    assert [incident["kind"] for incident in incidents_of(run)] == ["stall"]
    assert "all_reduce" in (run / "logs/rank-0.nccl.json").read_text()


def test_out_of_device_memory_halves_the_micro_batch(train, run):
    exhaust = "import torch; torch.empty(2**45, device='cuda')"
    train("--processes", 1, env=ON_GPU, faults=[Fault(exhaust, step=6)]).finish()
    assert [incident["kind"] for incident in incidents_of(run)] == ["out_of_memory"]
    assert "micro_batch: 3" in (run / "config.yaml").read_text()


def test_two_ranks_stop_at_one_step_and_the_run_goes_on_on_the_cpu(train, start, run):
    train("--processes", 2, env=ON_GPU, faults=[Fault("die(signal.SIGTERM); time.sleep(1)", 1, step=5)]).finish(143)
    assert [status_of(run)[key] for key in ("state", "step")] == ["interrupted", 7]
    start(*CLI, "resume", run, "--processes", 1).finish()
    assert len(metrics_of(run)) == 5


def test_doctor_tests_nccl(start):
    assert "nccl: an all-reduce" in start(*CLI, "doctor", env=ON_GPU).finish().output
