"""A call's data, against the run's. `datasets` is imported only where it is needed, since that takes a second."""

from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from yolo_accel.errors import UserError
from yolo_accel.runs.claim import Claim
from yolo_accel.runs.folder import OWN_DATA, Run

if TYPE_CHECKING:
    from datasets import DatasetDict


def stored(splits: "DatasetDict", claim: Claim) -> str:
    """Where the ranks find the set. A run that has begun keeps its own copy, and compares any other by content."""
    from yolo_accel.data import python_sets

    run, own = claim.run, claim.run.path / OWN_DATA
    if "data.manifest" in run.entries():
        return _place_of(splits, run)
    if own.exists() and (claim.is_new or not python_sets.origin_of(own)):
        raise UserError(f"{run.path} holds {OWN_DATA}, which the run would overwrite.", "Choose another `out`.")
    run.write_config(replace(claim.config, data=str(own)))
    return str(python_sets.store(splits, own))


def require_trained_on(run: Run, data: str | None, splits: "DatasetDict | None") -> None:
    """Or else a cell that is run again with other data would take the old model for a new one."""
    config, place = run.config(), _place_of(splits, run) if splits else data
    if not place or (path := Path(place).resolve()) == run.path / OWN_DATA:
        return
    # Files can change in place. If they have gone, as with a notebook's runtime, the run is none the worse.
    if path.exists() or config.data not in (place, str(path)):
        from yolo_accel.data.load import load_data

        load_data(replace(config, data=place), expected=run.data_manifest())


def _place_of(splits: "DatasetDict", run: Run) -> str:
    from yolo_accel.data import python_sets

    origin = python_sets.origin_of(own := run.path / OWN_DATA)
    return str(own if origin and origin.version == python_sets.version(splits) else python_sets.store(splits))
