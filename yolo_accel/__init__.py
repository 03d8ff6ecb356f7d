"""Train YOLO detectors on Hugging Face Accelerate."""

from importlib import import_module

__version__ = "0.1.0"

# Each is imported when it is first used: some bring torch, and every command and rank passes through here.
# __init__.pyi says the same to editors and type checkers.
_HOMES = {
    "fit": "api.training",
    "resume": "api.training",
    "Metrics": "api.outcomes",
    "TrainedRun": "api.outcomes",
    "TrainingError": "api.outcomes",
    "load": "inference.predictor",
    "Predictor": "inference.predictor",
    "Result": "inference.results",
    "UserError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
