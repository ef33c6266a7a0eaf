"""Whether to share a model's steps with helper threads, which only the clock can tell.

Cores that share no cache pass data so slowly that a small network trains faster on one. Which cores
a process gets can change while it runs. The choice changes no result.
"""

from thinned.kernels.threads import get_num_threads

_TRIAL_SECONDS = 0.003  # long enough to wake a helper and fill its cache
_LONG_STEP_SECONDS = 0.001  # a longer step repays its helpers, and would make a costly trial
_SHORTEST_STRETCH = 0.02
_LONGEST_STRETCH = 0.3
_FEARED_SLOWDOWN = 4  # of a trial, until it has been timed
_STRETCH_OVER_LOSS = 100  # so failed trials take about a hundredth of the time


class Sharing:
    """Keeps to one way for a stretch, then tries the other for a moment, and goes on with the faster."""

    def __init__(self) -> None:
        self.alone = False
        self._time_to_beat: float | None = None  # during a trial: the seconds of a step in the last stretch
        self._begin(2 * _TRIAL_SECONDS)

    def _begin(self, seconds: float) -> None:
        self._planned_seconds = seconds
        self._seconds = 0.0
        self._steps = 0

    def limit(self, steps: int) -> int:
        """How many of these steps to take before the next call of `count`."""
        if self._time_to_beat is None:
            return steps
        step_seconds = self._seconds / self._steps if self._seconds else _FEARED_SLOWDOWN * self._time_to_beat
        return min(steps, 1 + int((self._planned_seconds - self._seconds) / step_seconds))

    def count(self, steps: int, seconds: float) -> None:
        """Take note of steps that were run as `alone` said, which may then change."""
        self._steps += steps
        self._seconds += seconds
        if self._seconds < self._planned_seconds:
            return
        if self._time_to_beat is None:
            self._end_stretch()
        else:
            self._end_trial(self._seconds - self._steps * self._time_to_beat)

    def _end_stretch(self) -> None:
        step_seconds = self._seconds / self._steps
        if step_seconds > _LONG_STEP_SECONDS or get_num_threads() == 1:
            self.alone = False
            self._begin(_SHORTEST_STRETCH)
        else:
            self.alone = not self.alone
            self._time_to_beat = step_seconds
            self._begin(_TRIAL_SECONDS)

    def _end_trial(self, lost_seconds: float) -> None:
        if lost_seconds > 0:
            self.alone = not self.alone
        self._time_to_beat = None
        self._begin(min(max(_STRETCH_OVER_LOSS * lost_seconds, _SHORTEST_STRETCH), _LONGEST_STRETCH))
