"""From a command's options to a folder that this job holds, and the config to run there."""

import itertools
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from yolo_accel.config import Config, validated
from yolo_accel.errors import UserError
from yolo_accel.processes import ProcessId
from yolo_accel.runs.folder import Run
from yolo_accel.runs.status import Status

# Options that may differ from one machine to the next. The data is compared by its content, not by its place.
LOCAL = {"out", "data", "devices", "workers", "threads", "cache"}
CHANGEABLE = LOCAL | {
    *("epochs", "patience", "val_every", "save_every_steps", "keep_every", "time_limit", "tracker"),
    *("number_out", "passes"),
    *("processes", "micro_batch", "precision", "cuda_graphs", "deterministic", "stall_timeout", "max_restarts"),
}


class AlreadyFinished(Exception):
    """Not a mistake: a requeued job or a notebook cell may run again."""

    def __init__(self, run: Run, epochs: int) -> None:
        super().__init__(f"{run.path} has finished. To train it further, give --epochs above {epochs}.")
        self.run = run


class Claim(Struct, frozen=True):
    run: Run
    config: Config
    is_new: bool
    is_settled: bool = False  # an earlier attempt of this launch has got through start-up
    recorded: Config | None = None  # what a run that goes on had, before this command's changes


def claim_run(given: Mapping[str, Any], resume: bool, holder: ProcessId) -> Claim:
    """`given` holds only the options that the user set."""
    given = {key: _anchored(key, value) for key, value in given.items()}
    config = validated(given)
    run = Run(Path(config.out).resolve()) if config.out else _newest() if resume else None
    try:
        if run and resume and run.exists():
            config = _continued(run, given)
            run.lease.claim(holder)
            return Claim(run, config, is_new=False, recorded=run.config())
        if config.data is None:
            raise UserError("No data was given.", "Add --data DATA, or try `yolo-accel train demo`.")
        if run is None or config.number_out:
            run = _numbered(run)
        _require_free(run)
        run.path.mkdir(parents=True, exist_ok=True)
        run.lease.claim(holder)
        run.write_status(Status())
        run.write_config(config)
        return Claim(run, config, is_new=True)
    except OSError as error:
        raise UserError(f"Cannot write the run's folder: {error}", "Choose another place with --out.") from None


def _anchored(key: str, value: Any) -> Any:
    """A path that still leads there when the run is resumed from another folder."""
    is_path = key in ("data", "weights", "model") and value not in (None, "", "demo", "none") and Path(value).exists()
    return str(Path(value).resolve()) if is_path and (key != "model" or Path(value).is_file()) else value


def _newest() -> Run:
    statuses = [path for path in Path("runs").rglob("status.json") if Run(path.parent).exists()]
    if not statuses:
        raise UserError("--resume needs the run's folder.", "Add --out RUN, or use `yolo-accel resume RUN`.")
    return Run(max(statuses, key=lambda path: path.stat().st_mtime).parent.resolve())


def _numbered(wanted: Run | None) -> Run:
    """runs/train1, runs/train2 and so on; or exp, exp2 and so on."""
    first, stem = (wanted.path, wanted.path) if wanted else (Path("runs/train1"), Path("runs/train"))
    for path in itertools.chain([first], (Path(f"{stem}{number}") for number in itertools.count(2))):
        with suppress(FileExistsError):
            path.mkdir(parents=True)
            break
    return Run(path.resolve())


def _require_free(run: Run) -> None:
    if run.exists():
        raise UserError(
            f"{run.path} already holds a run.", f"Go on with `{run.resume_command}`, or choose another --out."
        )
    if entries := run.entries():
        raise UserError(f"{run.path} holds {', '.join(entries)}, which a run would overwrite.", "Choose another --out.")


def _continued(run: Run, given: Mapping[str, Any]) -> Config:
    recorded, status = run.config(), run.status()
    asked = {key: value for key, value in asdict(validated(given)).items() if key in given and value is not None}
    differences = [
        f"{key} is {getattr(recorded, key)}, not {value}"
        for key, value in asked.items()
        if key not in CHANGEABLE and not _same(key, getattr(recorded, key), value)
    ]
    if differences:
        raise UserError(
            f"{run.path} was started with other settings: {'; '.join(differences)}.",
            f"Go on as it was with `{run.resume_command}`, or start a new run in another --out.",
        )
    config = validated(asdict(recorded) | {key: value for key, value in asked.items() if key in CHANGEABLE})
    if status.state == "finished" and config.epochs <= recorded.epochs:
        raise AlreadyFinished(run, recorded.epochs)
    if "data" not in asked and (data := Path(str(config.data))).is_absolute() and not data.exists():
        raise UserError(f"The run's data is no longer at {data}.", "Say where it is now, with --data DATA.")
    return config


def _same(key: str, recorded: Any, asked: Any) -> bool:
    """Files that were read at the start may have moved since."""
    return Path(str(recorded)).name == Path(asked).name if key in ("weights", "model") else recorded == asked
