"""`fit` and `resume`: from their arguments to a job's options."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Unpack

from yolo_accel.api import job
from yolo_accel.api.callbacks import Callback
from yolo_accel.api.keywords import FitOptions, PathLike, ResumeOptions
from yolo_accel.api.outcomes import TrainedRun
from yolo_accel.config import read_recipe, validated
from yolo_accel.errors import UserError
from yolo_accel.runs.folder import Run

if TYPE_CHECKING:
    from datasets import Dataset

type Data = PathLike | Dataset | Mapping[str, Dataset]
PATH_OPTIONS = ("data", "recipe", "out", "model", "weights")


def fit(
    data: Data | None = None,
    *,
    recipe: PathLike | None = None,
    resume: bool = False,
    callbacks: Iterable[Callback] = (),
    **options: Unpack[FitOptions],
) -> TrainedRun:
    """Train a detector or a segmenter, as `yolo-accel train` does, in processes of its own.

    Args:
        data: A path, a Hub id or `demo`; or a `Dataset` or `DatasetDict`, which is saved in the run's folder.
        recipe: A YAML file of options, or a built-in one such as `demo`. Keywords override it.
        resume: Go on with `out` if it exists, and start it otherwise. A finished run is returned as it is.
        callbacks: Functions that get each epoch's metrics, in the calling thread, while training goes on.
        **options: The flags of `yolo-accel train`, with underscores: `epochs=30, batch_size=16, out="run"`.

    Raises:
        UserError: For a mistake in the options or the data.
        TrainingError: For a fault that restarts have not healed, with its diagnosis.
        KeyboardInterrupt: Once the run has saved and stopped. So is whatever a callback raises.
    """
    return _train(read_recipe(_plain("recipe", recipe)) if recipe else {}, data, options, resume, callbacks)


def resume(
    run: PathLike, data: Data | None = None, *, callbacks: Iterable[Callback] = (), **options: Unpack[ResumeOptions]
) -> TrainedRun:
    """Go on with a run from its newest checkpoint. It returns and raises as `fit` does.

    Args:
        run: The run's folder, or what `fit` returned.
        data: Where the data is now, if it has moved.
        callbacks: As for `fit`. They get the epochs that earlier callbacks have not had.
        **options: What is not given stays as the run recorded it. A larger `epochs` extends a finished run.
    """
    return _train({}, data, {**options, "out": Run.existing(_plain("out", run)).path}, True, callbacks)


def _train(
    recipe: dict[str, Any], data: Data | None, options: Mapping[str, Any], resume: bool, callbacks: Iterable[Callback]
) -> TrainedRun:
    functions = list(callbacks) if isinstance(callbacks, Iterable) else [None]
    if not all(map(callable, functions)):
        raise UserError("`callbacks` is not a list of functions.", "Give, for example, callbacks=[print].")
    splits = None
    if data is not None and not isinstance(data, str | os.PathLike):
        from yolo_accel.data.python_sets import splits_of  # imports `datasets`, which takes a second

        data, splits = None, splits_of(data)
    arguments = {**options, "data": data}
    given = recipe | {key: _plain(key, value) for key, value in arguments.items() if value is not None}
    config = validated(given, "the keywords")
    return job.train({key: getattr(config, key) for key in given}, resume, splits, functions)


def _plain(key: str, value: Any) -> Any:
    """As a command line would give it, from what a program is likely to hold."""
    if key in PATH_OPTIONS and isinstance(value, str | os.PathLike):
        return os.path.expanduser(value)  # noqa: PTH111 - pathlib would turn ./demo into demo
    if hasattr(value, "tolist"):  # NumPy's and torch's numbers
        value = value.tolist()
    return ",".join(map(str, value)) if key == "devices" and isinstance(value, list | tuple) else value
