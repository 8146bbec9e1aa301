"""Streaming samples to a windowed model, and restoring the device's state after a reset."""

import math
from collections.abc import Callable

import numpy as np

from ..trainer.common.errors import KilofitError
from ..trainer.model.window import Window
from .link import MAX_BATCH_VALUES, DeviceBatch, DeviceResult, DeviceValue, Link

# Attempts per request. Each attempt after the first replays the history.
MAX_PUSH_ATTEMPTS = 10


class Stream:
    """Sends samples to the device. The constructor clears the device's window."""

    def __init__(self, link: Link, window: Window) -> None:
        self._link, self._window = link, window
        # The samples that rebuild the device's state: those since the start of the last complete
        # window, or of the whole recording.
        self.history: list[np.ndarray] = []
        # The samples of the last complete window or finished recording.
        self.last_window: list[np.ndarray] = []
        link.restart_session()
        # The link's reset count when the device last had the history.
        self._reset_count = link.reset_count

    @property
    def pending_count(self) -> float:
        """The number of further samples that complete no window."""
        if self._window.whole:
            return math.inf
        size, length = self._window.size, len(self.history)
        return (size if length < size else size + self._window.hop) - length - 1

    def push_sample(self, sample: np.ndarray) -> DeviceResult | DeviceValue:
        """Send the next sample, and return the device's complete result."""

        def send_sample() -> DeviceResult | DeviceValue | None:
            reset_count, result = self._link.reset_count, self._link.classify(sample)
            return result if self._link.reset_count == reset_count else None

        result = self._retry_after_resets(send_sample)
        completes_window = self.pending_count == 0
        self.history.append(sample)
        if completes_window:
            del self.history[: -self._window.size]
            self.last_window = self.history.copy()
        return result

    def push_samples(self, samples: np.ndarray) -> DeviceBatch:
        """Send at least one of `samples`, and at most `pending_count`, which must not be 0."""
        samples = samples[: int(min(self.pending_count, len(samples)))]
        batch = self._retry_after_resets(lambda: self._link.push_samples(samples))
        self.history.extend(samples[: batch.sample_count])
        return batch

    def finish_recording(self) -> DeviceResult | DeviceValue:
        """Return the result of the whole recording. The next sample starts another."""
        result = self._retry_after_resets(self._link.finish_recording)
        self.last_window, self.history = self.history, []
        return result

    def repeat_window(self) -> None:
        """Send `last_window` again. No sample may have followed it."""
        self.history = self.last_window.copy()
        self._retry_after_resets(lambda: True, is_state_lost=True)
        if self._window.whole:
            self.finish_recording()

    def _retry_after_resets[Result](
        self, send_request: Callable[[], Result | None], is_state_lost: bool = False
    ) -> Result:
        """Return the result of `send_request`, which is None if the device has lost its state."""
        is_state_lost |= self._link.reset_count != self._reset_count
        for _ in range(MAX_PUSH_ATTEMPTS):
            if (not is_state_lost or self._replay_history()) and (result := send_request()):
                self._reset_count = self._link.reset_count
                return result
            is_state_lost = True
        unit = "recording" if self._window.whole else f"window of {self._window.size} samples"
        raise KilofitError(
            f"{self._link.name} keeps resetting before it has a complete {unit}. "
            "Check its power supply and its cable."
        )

    def _replay_history(self) -> bool:
        """Clear the device's state and resend the history. Returns False if it resets again."""
        self._link.restart_session()
        index = 0
        while index < len(self.history):
            samples = np.array(self.history[index : index + MAX_BATCH_VALUES])
            if not (batch := self._link.push_samples(samples)):
                return False
            index += batch.sample_count
        return True
