"""Monitors on different nodes exchange views through the launcher's store, so they need no shared folder.

The store ignores its timeout when its host is frozen. So only this thread ever calls it, and nothing waits for it.
"""

import os
import socket
import threading
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any

import msgspec

from yolo_accel.distributed.diagnosis import Finding
from yolo_accel.distributed.launch import Launch
from yolo_accel.distributed.observer import View

EVERY = 0.25  # seconds
LOST_AFTER = 3.0


class Bulletin(msgspec.Struct):
    number: int
    views: list[View]
    verdict: Finding | None = None


class Gossip:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self._own = Bulletin(0, [])
        self._heard: dict[int, tuple[Bulletin, float]] = {}  # by the node's first rank, with the time of hearing
        if launch.ranks_here < launch.ranks:
            threading.Thread(target=self._exchange, name="gossip", daemon=True).start()

    def share(self, local: list[View]) -> list[View]:
        """Publish this node's views, and give every rank's."""
        self._own = Bulletin(self._own.number + 1, local)
        known = {view.rank: view for view in local}
        for bulletin, when in list(self._heard.values()):
            reachable = time.monotonic() - when < LOST_AFTER
            known |= {view.rank: msgspec.structs.replace(view, reachable=reachable) for view in bulletin.views}
        return [known.get(rank, View(rank)) for rank in range(self.launch.ranks)]

    def verdict(self) -> Finding | None:
        """What another node has concluded."""
        return next((bulletin.verdict for bulletin, _ in list(self._heard.values()) if bulletin.verdict), None)

    def announce(self, verdict: Finding) -> None:
        """Wait a little for the others to agree, since the store may end with this node's launcher."""
        self._own = Bulletin(self._own.number + 1, self._own.views, verdict)
        if self.launch.ranks_here < self.launch.ranks:
            give_up = time.monotonic() + 2
            time.sleep(2 * EVERY)
            while time.monotonic() < give_up and not all(heard.verdict for heard, _ in list(self._heard.values())):
                time.sleep(0.05)

    def _exchange(self) -> None:
        from torch.distributed import PrefixStore, TCPStore

        address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        while True:
            with suppress(OSError, RuntimeError):
                socket.create_connection(address, timeout=5).close()  # the store would print a page for each failure
                connection = TCPStore(*address, timeout=timedelta(seconds=5), wait_for_workers=False)
                store: Any = PrefixStore(f"yolo-accel/monitors/{self.launch.attempt}", connection)
                store.append("nodes", f"{self.launch.first_here} ")
                while True:
                    store.set(str(self.launch.first_here), msgspec.json.encode(self._own).decode())
                    for node in set(map(int, store.get("nodes").split())) - {self.launch.first_here}:
                        bulletin = msgspec.json.decode(store.get(str(node)), type=Bulletin)
                        if node not in self._heard or self._heard[node][0].number != bulletin.number:
                            self._heard[node] = (bulletin, time.monotonic())
                    time.sleep(EVERY)
            time.sleep(EVERY)
