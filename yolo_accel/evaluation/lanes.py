"""Shares torch's threads out among batches.

Cores that split each small convolution wait for one another, and all but one idle through decoding, suppression and
drawing. Cores that take a batch each never wait.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

import torch

from yolo_accel.data.ahead import ahead

MOST_LANES = 8  # each holds a batch, and all share Python's lock


def in_lanes[Job, Result](work: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """`map(work, jobs)`, several at a time."""
    threads, jobs = torch.get_num_threads(), iter(jobs)
    fewest_each = math.ceil(threads / MOST_LANES)
    first = list(islice(jobs, threads // fewest_each))
    if (lanes := len(first)) < 2:
        yield from map(work, chain(first, jobs))
        return

    def in_lane(job: Job) -> Result:
        if torch.get_num_threads() != threads // lanes:  # OpenMP keeps a count for each thread
            torch.set_num_threads(threads // lanes)
        return work(job)

    try:
        yield from ahead(in_lane, chain(first, jobs), lanes)
    finally:
        torch.set_num_threads(threads)  # a new thread starts with the count that was set last
