"""Evaluates the start and end times of rules."""

import math
import time
from typing import cast

from paretorec.schemas.rules import Rule


class RuleClock:
    """One reading of the time, and the earliest later time at which a result that used it would differ."""

    __slots__ = ("expires_at", "now")

    def __init__(self) -> None:
        self.now, self.expires_at = time.time(), math.inf

    def is_active(self, rule: Rule) -> bool:
        """Return whether `now` is at or after the `starts_at` of `rule`, and before its `ends_at`."""
        starts_at, ends_at = cast(tuple[float | None, float | None], (rule.starts_at, rule.ends_at))
        if starts_at is not None and self.now < starts_at:
            self.expire_at(starts_at)
            return False
        if ends_at is not None:
            if self.now >= ends_at:
                return False
            self.expire_at(ends_at)
        return True

    def expire_at(self, timestamp: float) -> None:
        """Lower `expires_at` to `timestamp`, unless it is already earlier."""
        self.expires_at = min(self.expires_at, timestamp)
