"""A timeout that spans several waits."""

import time

from ._native import to_milliseconds

MAX_WAIT_SECONDS = 0.05
"""The maximum duration of one wait, which bounds the delay of a signal handler."""


class Deadline:
    def __init__(self, seconds: float | None) -> None:
        to_milliseconds(seconds)  # Validates `seconds`.
        self._expiry = None if seconds is None else time.monotonic() + seconds

    def is_expired(self) -> bool:
        return self._expiry is not None and time.monotonic() >= self._expiry

    def get_remaining_seconds(self) -> float | None:
        return None if self._expiry is None else max(0.0, self._expiry - time.monotonic())

    def get_next_wait_seconds(self) -> float:
        remaining = self.get_remaining_seconds()
        return MAX_WAIT_SECONDS if remaining is None else min(MAX_WAIT_SECONDS, remaining)
