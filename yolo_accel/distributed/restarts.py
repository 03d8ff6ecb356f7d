"""Whether another attempt follows a fault."""

import math
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from yolo_accel.distributed.board import Job
from yolo_accel.distributed.diagnosis import Finding


class History(Struct, frozen=True):
    """What earlier attempts of this launch came to."""

    fruitless: int = 0  # restarts since a checkpoint was last added
    signature: str = ""  # of the last fault
    too_large: float = math.inf  # the micro-batch that last ran out of memory


class Decision(NamedTuple):
    restart: bool
    reason: str
    history: History
    micro_batch: int | None = None  # for the next attempt, whoever starts it
    is_repeat: bool = False


def decide(finding: Finding, job: Job, history: History, progressed: bool, may_restart: bool) -> Decision:
    if not finding.can_heal:
        return Decision(False, "", history)
    if finding.kind == "out_of_memory":
        if not 1 < job.micro_batch < history.too_large:
            advice = "Free some memory, or choose a smaller --imgsz or model."
            return Decision(False, f"A smaller micro-batch would not help. {advice}", history)
        half = -(-job.micro_batch // 2)
        reason = f"The micro-batch is now {half}, down from {job.micro_batch}; the batch stays as it was."
        return Decision(
            may_restart, reason + " Restarting." * may_restart, replace(history, too_large=job.micro_batch), half
        )
    if finding.signature and finding.signature == history.signature:
        reason = f"The same fault came again at step {finding.view.step}, so another restart would not help."
        return Decision(False, reason, history, is_repeat=True)
    fruitless = 0 if progressed else history.fruitless
    if not may_restart or not job.max_restarts:
        return Decision(False, "", history)
    if fruitless >= job.max_restarts:
        return Decision(False, f"Giving up after {fruitless} restarts with no progress.", history)
    reason = f"Restarting from the newest checkpoint ({fruitless + 1} of {job.max_restarts})."
    return Decision(True, reason, History(fruitless + 1, finding.signature))
