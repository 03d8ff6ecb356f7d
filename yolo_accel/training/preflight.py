"""Before the first step: the ranks agree, and the collectives work."""

import socket
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from yolo_accel.distributed.group import Group
from yolo_accel.errors import UserError


def require_agreement(group: Group, what: str, facts: Mapping[str, Any]) -> None:
    first, *others = group.gather(dict(facts))
    for rank, other in enumerate(others, 1):
        differences = [
            f"{key} is {first.get(key, 'not set')} on rank 0 and {other.get(key, 'not set')} on rank {rank}"
            for key in first | other
            if first.get(key) != other.get(key)
        ]
        if differences:
            raise UserError(
                f"The ranks differ in their {what}: {'; '.join(differences)}.", f"Give every node the same {what}."
            )


def count_neighbours(group: Group) -> int:
    """The ranks that share this host's cores and memory, this one included."""
    return group.gather(socket.gethostname()).count(socket.gethostname())


def test_collective(group: Group, bucket: Tensor) -> None:
    """An all-reduce of the very size that every step makes."""
    group.sum(bucket.fill_(group.rank + 1))
    if not bucket.eq(group.ranks * (group.ranks + 1) / 2).all():
        raise UserError("A test all-reduce gave a wrong sum.", "Run `yolo-accel doctor` on each node.")
