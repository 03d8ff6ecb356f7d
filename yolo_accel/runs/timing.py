"""The parts of an epoch's time: `seconds` in metrics.jsonl."""

from typing import Literal, get_args

Part = Literal["data", "compute", "sync", "validation", "saves"]
PARTS: tuple[Part, ...] = get_args(Part)
IN_STEPS = PARTS[:3]
