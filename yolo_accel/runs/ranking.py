"""Which epoch is best."""

from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any

LABELS = {"ap": "AP", "ap50": "AP50", "mask_ap": "mask AP", "mask_ap50": "mask AP50"}  # the scores in metrics.jsonl


def merit(record: Mapping[str, Any]) -> float:
    """Of a validated epoch: its AP, or for a segmenter the mean of its box and mask AP."""
    return fmean(record[key] for key in ("ap", "mask_ap") if key in record)


def best_of(records: Iterable[dict[str, Any]]) -> dict[str, Any] | None:
    return max((record for record in records if "ap" in record), key=merit, default=None)


def described(record: Mapping[str, Any]) -> list[str]:
    return [f"{label} {record[key]:.3f}" for key, label in LABELS.items() if key in record]
