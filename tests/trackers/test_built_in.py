"""The real TensorBoard, W&B and MLflow, read back by their own readers."""

import base64
import json
import shutil
import signal
from urllib.parse import quote

import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from tests.harness.jobs import CLI, Fault, incidents_of, metrics_of, result_of, wait_for
from tests.harness.servers import listening, unanswered
from tests.trackers.services import WandBServer, isolated
from yolo_accel.errors import UserError
from yolo_accel.trackers import built_in
from yolo_accel.trackers.messages import Begin

KEY = "0123marker" * 4
PASSWORD = "marker/pass word"


@pytest.fixture
def mlflow_at(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow import MlflowClient

    def only_run(database):
        client = MlflowClient(f"sqlite:///{database}")
        (found,) = client.search_runs([client.get_experiment_by_name("yolo-accel").experiment_id])
        points = {key: client.get_metric_history(found.info.run_id, key) for key in found.data.metrics}
        return found, {key: sorted((point.step, point.value) for point in points[key]) for key in points}

    return only_run


def tensorboard_at(run):
    """Every event, with none of the purging that a viewer does."""
    points = {}
    for path in sorted(run.rglob("*tfevents*")):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    points.setdefault(value.tag, []).append((event.step, value.simple_value))
    return points


def require_each_epoch_once(points, run):
    epochs = metrics_of(run)
    assert {"epoch", "lr", "images_per_s", "ap", "ap50", "box_loss", "seconds/data"} <= set(points)
    for key, found in points.items():
        assert [step for step, _ in found] == [epoch["step"] for epoch in epochs], key
    assert [value for _, value in points["ap"]] == pytest.approx([epoch["ap"] for epoch in epochs])
    assert [value for _, value in points["box_loss"]] == pytest.approx([epoch["losses"]["box"] for epoch in epochs])


def require_no_secret(job, folder, *secrets):
    forms = {form for secret in secrets for form in (secret, quote(secret, safe=""))}
    contents = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} | {"": job.output.encode()}
    assert len(contents) > 10
    assert [path for path, content in contents.items() if any(form.encode() in content for form in forms)] == []


def workers_of(job):
    return [process for process in job.processes() if "yolo_accel.trackers.worker" in process.cmdline()]


def test_each_epoch_arrives_once_in_one_tracker_run_across_kills_and_a_move(
    train, start, run, tmp_path, mlflow_at, undisturbed
):
    server, database = WandBServer(), tmp_path / "mlflow.db"
    with listening(server) as address:
        with_userinfo = address.replace("//", f"//someone:{quote(PASSWORD, safe='')}@")
        env = isolated(tmp_path, with_userinfo, WANDB_API_KEY=KEY, WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL="0.1")

        # Epochs 1 and 2 reach the trackers. The checkpoints that hold epoch 2 are lost, so it is done again.
        job = train("--tracker", "tensorboard,wandb,mlflow", env=env, faults=[Fault("pause()", step=9)])
        job.fired()
        wait_for(lambda: len(tensorboard_at(run).get("ap", [])) == len(mlflow_at(database)[1].get("ap", [])) == 2)
        wait_for(lambda: server.runs and len(server.history()) == 2, 30)
        job.kill()
        require_no_secret(job, tmp_path, KEY, PASSWORD)
        for step in (8, 9):
            shutil.rmtree(run / f"checkpoints/step-{step:08}")

        # Epoch 3 is saved, and never reaches them.
        faults = [Fault("pause()", step=8), Fault("time.sleep(1000)", step=13)]
        job = start(*CLI, "resume", run, env=env, faults=faults)
        job.fired()
        for worker in workers_of(job):
            worker.send_signal(signal.SIGSTOP)
        job.release()
        job.fired(1)
        job.kill()
        assert (len(metrics_of(run)), len(mlflow_at(database)[1]["ap"]), len(server.history())) == (3, 2, 2)

        (elsewhere := tmp_path / "elsewhere").mkdir()
        run = run.rename(elsewhere / "renamed")
        job = start(*CLI, "resume", run, "--stall-timeout", 100, env=env, cwd=elsewhere).finish()

    assert "Warning" not in job.output
    require_each_epoch_once(tensorboard_at(run), run)
    found, points = mlflow_at(database)
    require_each_epoch_once(points, run)
    assert (found.info.run_name, found.info.status) == ("run", "FINISHED")
    assert (found.data.params["stall_timeout"], found.data.tags["resumed.stall_timeout"]) == ("120.0", "100.0")
    lines = server.history()
    require_each_epoch_once({key: [(line["_step"], line[key]) for line in lines] for key in points}, run)
    assert list(server.exit_codes.values()) == [0]
    require_no_secret(job, tmp_path, KEY, PASSWORD)
    assert result_of(run) == result_of(undisturbed(1))


def test_servers_that_echo_a_token_in_their_refusal_cost_a_warning_each_and_leak_nothing(train, run, tmp_path):
    heard = []

    def refuse(request):
        heard.append(credentials := base64.b64decode(request.headers["Authorization"].split()[1]).decode())
        return 401, {"error_code": "UNAUTHENTICATED", "message": credentials, "errors": [{"message": "no access"}]}

    with listening(refuse) as address:
        with_userinfo = address.replace("//", f"//someone:{quote(PASSWORD, safe='')}@")
        env = isolated(tmp_path, with_userinfo, WANDB_API_KEY=KEY, MLFLOW_TRACKING_URI=with_userinfo)
        job = train("--tracker", "wandb,mlflow", env=env).finish()
    assert {f"api:{KEY}", f"someone:{PASSWORD}"} <= set(heard)
    assert job.output.count("Warning") == len(incidents_of(run, "tracker")) == 2
    assert "someone:***" in job.output
    require_no_secret(job, tmp_path, KEY, PASSWORD)


def test_a_refused_tracker_leaves_nothing_of_the_others(train, run, tmp_path):
    (tmp_path / "slow_to_import.py").write_text("import time; time.sleep(2)")
    assert "Cannot find the tracker" in train("--tracker", "tensorboard,slow_to_import:Missing").finish(2).output
    assert not run.exists()


@pytest.mark.parametrize("name", built_in.BUILT_IN)
def test_a_missing_library_names_its_extra(monkeypatch, tmp_path, name):
    monkeypatch.setattr(built_in, f"is_{name}_available", lambda: False)
    with pytest.raises(UserError, match=rf'pip install "\.\[{name}\]"'):
        built_in.BUILT_IN[name](Begin(name, str(tmp_path), True, {}, []))


@pytest.mark.slow
def test_servers_that_never_answer_hold_up_neither_training_nor_a_healthy_tracker(train, run, tmp_path):
    with unanswered(accepts=True) as address:
        env = isolated(tmp_path, address, WANDB_API_KEY=KEY, MLFLOW_TRACKING_URI=address)
        job = train("--tracker", "wandb,mlflow,tensorboard", env=env).finish()
    assert job.output.count("Warning") == len(incidents_of(run, "tracker")) == 2
    assert job.ended - job.said("epoch 5/5") < 10
    require_each_epoch_once(tensorboard_at(run), run)


@pytest.mark.slow
def test_mlflow_catches_up_when_its_server_comes_back(train, run, tmp_path):
    steps, is_down = [], [True]
    created = {"run": {"info": {"run_id": "a" * 32, "run_uuid": "a" * 32, "lifecycle_stage": "active"}}}

    def answer(request):
        if is_down:
            return 400, {"error_code": "BAD_REQUEST", "message": "down for repairs"}
        sent = json.loads(request.body or "{}")
        steps.extend(int(point["step"]) for point in sent.get("metrics", []) if point["key"] == "ap")
        return 200, created | {"experiment_id": "1"}

    with listening(answer) as address:
        env = isolated(tmp_path, address, MLFLOW_TRACKING_URI=address)
        job = train("--tracker", "mlflow", env=env, faults=[Fault("pause()", step=13)])
        job.fired(), job.said("down for repairs")
        is_down.clear()
        job.release()
        job.finish()
    assert steps == [epoch["step"] for epoch in metrics_of(run)]
    assert job.output.count("Warning") == 1


@pytest.mark.slow
def test_a_scheduler_s_signal_to_every_process_closes_the_trackers_in_order(train, run, tmp_path, mlflow_at):
    with unanswered() as address:
        env = isolated(tmp_path, address, WANDB_MODE="offline")
        job = train("--tracker", "mlflow,wandb", env=env, faults=[Fault("pause()", step=9)])
        job.fired(), job.said("wandb sync")
        job.signal_all(signal.SIGTERM)
        job.said("Stopping")
        job.release()
        job.finish(128 + signal.SIGTERM)
    found, points = mlflow_at(tmp_path / "mlflow.db")
    require_each_epoch_once(points, run)
    assert found.info.status == "KILLED"
