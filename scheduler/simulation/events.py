"""What is next to happen to each running job, in order of time."""

import heapq
import math
from collections.abc import Callable
from itertools import count

from scheduler.simulation.physics import Attempt

Handler = Callable[[Attempt], None]


class Events:
    """An event holds only while its job's setting lasts, so each setting has a serial number."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, int, Handler, Attempt]] = []
        self._serials = count()
        self._setting_of: dict[int, int] = {}

    def cancel(self, job_id: int) -> None:
        """All that was expected of this job."""
        self._setting_of[job_id] = next(self._serials)

    def expect(self, at_s: float, handle: Handler, attempt: Attempt) -> None:
        setting = self._setting_of[attempt.job.id]
        heapq.heappush(self._heap, (at_s, next(self._serials), setting, handle, attempt))

    def next_s(self) -> float:
        while self._heap:
            at_s, _, setting, _, attempt = self._heap[0]
            if self._setting_of[attempt.job.id] == setting:
                return at_s
            heapq.heappop(self._heap)
        return math.inf

    def handle_until(self, now_s: float) -> None:
        while self.next_s() <= now_s:
            *_, handle, attempt = heapq.heappop(self._heap)
            handle(attempt)
