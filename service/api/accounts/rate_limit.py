"""A token bucket for each user."""

import threading
import time


class RateLimit:
    def __init__(self, per_minute: int) -> None:
        self._interval = 60 / per_minute
        self._full_at: dict[str, float] = {}
        self._lock = threading.Lock()

    def delay(self, user: str) -> float:
        """Counts a request and returns 0, or returns the seconds until one would be allowed."""
        with self._lock:
            now = time.monotonic()
            owed = max(self._full_at.get(user, now) - now, 0) + self._interval
            if owed <= 60:
                self._full_at[user] = now + owed
            return max(owed - 60, 0)
