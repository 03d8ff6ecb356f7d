"""What a typed path stands for."""

from pathlib import Path

from yolo_accel.runs.folder import Run


def run_of(word: str) -> Run | None:
    """From a run's folder, or a file among its weights. The file need not exist: people type `weights/last.pt`."""
    path = Path(word).absolute()
    run = Run(path.parents[1] if path.parent.name == "weights" and not path.is_dir() else path)
    return run if run.exists() else None
