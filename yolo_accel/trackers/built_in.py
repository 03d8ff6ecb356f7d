"""TensorBoard, W&B and MLflow. Their libraries are imported before the first step."""

import importlib
import os
import shlex
import time
from pathlib import Path
from urllib.parse import unquote, urlsplit

from accelerate.tracking import MLflowTracker, TensorBoardTracker, WandBTracker
from accelerate.utils import is_mlflow_available, is_tensorboard_available, is_wandb_available

from yolo_accel.terminal import USERINFO
from yolo_accel.trackers.messages import Begin, Epoch
from yolo_accel.trackers.sink import PROJECT, Sink


class TensorBoard(Sink):
    """Its events are in the run's folder. Like metrics.jsonl, they are written anew from the checkpoint."""

    is_local = True
    SUFFIX = ".yolo-accel"

    def __init__(self, begin: Begin) -> None:
        super().__init__(begin)
        self.require(is_tensorboard_available())

    def open(self) -> str:
        events = self.folder / "tensorboard"
        earlier = list(events.glob(f"events.out.tfevents.*{self.SUFFIX}"))
        # `purge_step` is for a TensorBoard that is watching, and has read the earlier file.
        self.tracker = TensorBoardTracker(events.name, self.folder, filename_suffix=self.SUFFIX, purge_step=0)
        self.tracker.start()
        for path in earlier:
            path.unlink()
        self.began = time.time() - (self.begin.history[-1].elapsed_s if self.begin.history else 0)
        # Not `store_init_configuration`, which adds an empty run to the list at each start.
        settings = "\n".join(f"    {key}: {value!r}" for key, value in self.begin.settings.items())
        self.tracker.log({"config": settings}, step=0, walltime=self.began)
        return f"TensorBoard: tensorboard --logdir {shlex.quote(str(events))}"

    def log(self, epoch: Epoch) -> None:
        self.tracker.log(epoch.values, step=epoch.step, walltime=self.began + epoch.elapsed_s)


class WandB(Sink):
    """Its service process buffers and retries by itself, and drops the steps that a resumed run already has."""

    KILLED = 255  # the exit code that W&B gives a run after Ctrl-C

    def __init__(self, begin: Begin) -> None:
        super().__init__(begin)
        self.require(is_wandb_available())
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        if "WANDB_BASE_URL" in os.environ:  # it signs in by its key alone, and writes the address into its logs
            os.environ["WANDB_BASE_URL"] = _without_userinfo(os.environ["WANDB_BASE_URL"])
        self.wandb = importlib.import_module("wandb")

    def open(self) -> str:
        own = self.wandb.setup().settings
        place = self.notes or {"project": own.project or PROJECT, "name": own.run_name or self.folder.name}
        self.tracker = WandBTracker(
            place["project"],
            **{key: place.get(key) for key in ("entity", "id", "name")},
            resume="allow",
            settings={"console": "off"},  # this process's output is not the run's
        )
        self.tracker.start()
        run = self.tracker.tracker
        if run.disabled:
            return ""
        self.note(project=run.project, entity=run.entity or None, id=run.id, name=None)  # it may be renamed there
        self.tracker.store_init_configuration(self.begin.settings)
        return (
            f"W&B, offline: wandb sync {shlex.quote(str(Path(run.dir).parent))}" if run.offline else f"W&B: {run.url}"
        )

    def log(self, epoch: Epoch) -> None:
        self.tracker.log(epoch.values, step=epoch.step, commit=True)  # or it waits for the next epoch

    def finish(self, is_complete: bool) -> None:
        self.tracker.tracker.finish(exit_code=0 if is_complete else self.KILLED)

    def tries_again_after(self, error: Exception) -> bool:
        """Its start gives up on a server that is down. Its subclass for a wrong key is final."""
        return type(error) is self.wandb.errors.CommError


class MLflow(Sink):
    """It keeps every value that it is sent, and can take none back, so it is asked what it has."""

    def __init__(self, begin: Begin) -> None:
        super().__init__(begin)
        self.require(is_mlflow_available())
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")  # its own number is silent for four minutes
        os.environ["MLFLOW_ENABLE_ASYNC_LOGGING"] = "false"  # its queue is emptied by an exit hook, which never runs
        self.mlflow = importlib.import_module("mlflow")
        # Its default store is in the working folder, and a run may be resumed from another.
        if not self.mlflow.is_tracking_uri_set() and _is_on_disk(self.notes.get("store", "")):
            self.mlflow.set_tracking_uri(self.notes["store"])
        self.store = _without_userinfo(self.mlflow.get_tracking_uri())
        self.is_local = urlsplit(self.store).scheme in ("", "file", "sqlite")
        self.held: set[tuple[str, int]] | None = None

    def open(self) -> str:
        self.client, known = self.mlflow.MlflowClient(), self.notes.get("runs", [])
        if self.mlflow.active_run() is None:
            earlier = next(filter(self._exists, known), None)
            self.tracker = MLflowTracker(PROJECT, run_id=earlier, run_name=None if earlier else self.folder.name)
            self.tracker.start()
        run = self.tracker.tracker
        self.id, params = run.info.run_id, run.data.params
        self.note(runs=list(dict.fromkeys([self.id, *known])), store=self.store if self.is_local else "")
        settings = self.begin.settings
        self.tracker.store_init_configuration({key: value for key, value in settings.items() if key not in params})
        changed = {key: value for key, value in settings.items() if params.get(key, str(value)) != str(value)}
        self.mlflow.set_tags({f"resumed.{key}": value for key, value in changed.items()})  # a parameter is final
        return f"MLflow: run {self.id} in {self.store}"

    def log(self, epoch: Epoch) -> None:
        held, self.held = self.held, None  # a request that fails may still have arrived
        if held is None:
            keys = self.client.get_run(self.id).data.metrics
            held = {(key, point.step) for key in keys for point in self.client.get_metric_history(self.id, key)}
        if missing := {key: value for key, value in epoch.values.items() if (key, epoch.step) not in held}:
            self.tracker.log(missing, step=epoch.step)
        self.held = held

    def finish(self, is_complete: bool) -> None:
        self.mlflow.end_run("FINISHED" if is_complete else "KILLED")

    def tries_again_after(self, error: Exception) -> bool:
        return True

    def _exists(self, run_id: str) -> bool:
        try:
            return bool(self.client.get_run(run_id).info.lifecycle_stage == "active")
        except self.mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return False


BUILT_IN: dict[str, type[Sink]] = {"tensorboard": TensorBoard, "wandb": WandB, "mlflow": MLflow}


def _without_userinfo(address: str) -> str:
    return USERINFO.sub("", address)


def _is_on_disk(store: str) -> bool:
    return bool(store) and Path(unquote(urlsplit(store).path)).exists()
