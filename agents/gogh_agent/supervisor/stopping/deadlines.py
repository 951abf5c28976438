"""When a job is warned of its time limit, told to save, and stopped."""

from __future__ import annotations

import math
from dataclasses import dataclass

from gogh_common.protocol import Assignment

_MOST_SPENT_SAVING = 0.1


@dataclass
class Deadlines:
    """`started_s` is None before the command runs, and again once the job is being stopped."""

    started_s: float | None = None
    warn_at_s: float = math.inf
    save_at_s: float = math.inf
    limit_at_s: float = math.inf

    @classmethod
    def of(cls, assignment: Assignment, started_s: float) -> Deadlines:
        limit_s = assignment.time_limit_s
        if limit_s is None:
            return cls(started_s)
        deadlines = cls(started_s, limit_at_s=started_s + limit_s)
        if checkpointing := assignment.checkpointing:
            lead_s = min(checkpointing.grace_s, _MOST_SPENT_SAVING * limit_s)
            deadlines.save_at_s = deadlines.limit_at_s - lead_s
        if warning := assignment.time_warning:
            # At the very start no handler is in place yet, and the signal would end the job.
            lead_s = warning.before_s if warning.before_s < limit_s else limit_s / 2
            deadlines.warn_at_s = min(deadlines.limit_at_s - lead_s, deadlines.save_at_s)
        return deadlines

    def revised(self, assignment: Assignment, now_s: float) -> Deadlines:
        """A job that was warned is warned again only if its new limit puts that in the future."""
        if self.started_s is None:
            return self
        deadlines = self.of(assignment, self.started_s)
        was_warned = self.warn_at_s == math.inf and self.limit_at_s != math.inf
        if was_warned and deadlines.warn_at_s <= now_s:
            deadlines.warn_at_s = math.inf
        return deadlines

    @property
    def due_s(self) -> float:
        return min(self.warn_at_s, self.save_at_s, self.limit_at_s)
