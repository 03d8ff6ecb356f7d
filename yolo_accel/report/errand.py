"""Work that nobody may have to wait for: the disk or an image's file can hang."""

import threading
from collections.abc import Callable


class Errand:
    """Runs `work` on a thread of its own. Requests that come while it is at work make one more run between them."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work, self._asked, self._done = work, 0, 0
        self._changed = threading.Condition()
        threading.Thread(target=self._serve, name="report", daemon=True).start()

    def request(self) -> None:
        with self._changed:
            self._asked += 1
            self._changed.notify_all()

    def wait(self, seconds: float) -> bool:
        """Whether every request has been served."""
        with self._changed:
            return self._changed.wait_for(lambda: self._done == self._asked, seconds)

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._done < self._asked)
                serving = self._asked
            self._work()
            with self._changed:
                self._done = serving
                self._changed.notify_all()
