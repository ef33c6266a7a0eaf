"""Successive halving, for both arms and in every fold at once."""

import math
import time
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from thinned.studies import space, trials
from thinned.studies.space import Settings
from thinned.studies.trials import Encoded, Validated
from thinned.studies.workers import Call, Dispatch

_DEADLINES = (0.25, 0.4, 1.0)  # of the rounds, as shares of the time
Entry = tuple[int, int]  # a candidate's number, and its epochs


@dataclass
class Search:
    """The hyperparameter search of one arm in one fold."""

    task: str
    fold: Encoded
    candidates: list[Settings]
    seed: int
    lengths: list[int]
    results: dict[Entry, Validated] = field(default_factory=dict)

    def trial(self, entry: Entry) -> trials.Trial:
        settings = {**self.candidates[entry[0]], "max_iter": entry[1]}
        # Much of the gain comes late, as the learning rate falls, and less patience stops before it.
        settings.setdefault("n_iter_no_change", max(6, entry[1] // 2))
        return trials.Trial(self.task, settings, self.seed)

    def call(self, entry: Entry) -> Call:
        return trials.validate, self.trial(entry), self.fold

    def loss(self, entry: Entry) -> float:
        return self.results[entry].loss

    def entrants(self, round_: int) -> list[Entry]:
        """Return all candidates in the first round, and later the best third of the last one, best first."""
        if round_ >= len(self.lengths) or len(self.candidates) == len(self.lengths) == 1:
            return []
        if not round_:
            return [(k, self.lengths[0]) for k in range(len(self.candidates))]
        earlier = [entry for entry in self.results if entry[1] == self.lengths[round_ - 1]]
        earlier.sort(key=self.loss)
        kept = [k for k, _ in earlier[: math.ceil(len(earlier) / 3)]]
        if round_ == len(self.lengths) - 1 and len(earlier) > 1 and 0 not in kept:
            # Strong regularisation loses short rounds and can win the long one, so it always enters that.
            kept.append(0)
        return [(k, self.lengths[round_]) for k in kept]

    @property
    def winner(self) -> Entry:
        """The candidate with the best trial, at the shortest length that holds its best epoch.

        The losses of one candidate at two lengths differ less than two networks do by chance, so they cannot
        choose the length. The curve of its longest trial shows whether it went on improving.
        """
        if not self.results:
            return 0, self.lengths[0]
        candidate, _ = min(self.results, key=self.loss)
        longest = max(entry for entry in self.results if entry[0] == candidate)
        best_epoch = self.results[longest].best_epoch
        return candidate, min(length for length in self.lengths if length >= best_epoch)


def plan(task: str, folds: list[Encoded], arm: str, budget: int, fixed: Settings, seed: int) -> list[Search]:
    """Return an arm's search in each fold. Each has its own seed."""
    candidates = space.candidates(arm, budget, fixed, seed)
    rows = len(folds[0].seen.folds[-1].train)
    lengths = [fixed["max_iter"]] if "max_iter" in fixed else space.lengths(rows)
    seeds = np.random.default_rng([seed, 1 + space.ARMS.index(arm)]).integers(2**31, size=len(folds))
    return [Search(task, fold, candidates, int(s), lengths) for fold, s in zip(folds, seeds, strict=True)]


def halve(searches: list[Search], run: Dispatch, start: float, seconds: float | None, later: int) -> None:
    """Fill in the searches' results, and leave time for `later` more trials of the greatest length.

    Time is checked between waves of one trial for each search, so all get as many.
    """
    if seconds:  # or the workers' start-up would be taken for the cost of a wave
        run("Starting", [search.call((0, 1)) for search in searches])
    last_wave = 0.0
    for round_, share in enumerate(_DEADLINES):
        queues = [search.entrants(round_) for search in searches]
        longest = max(map(len, queues))
        size = 1 if seconds else max(longest, 1)
        last_wave *= 3  # as the epochs are
        for first in range(0, longest, size):
            began = time.monotonic()
            wave_ends = began - start + last_wave
            all_ends = wave_ends + last_wave * later / len(searches)
            # A round may open on a later round's time: longer training matters more than more settings.
            if (
                seconds
                and (round_ or first)
                and (all_ends > seconds or (first and wave_ends > share * seconds))
            ):
                break
            wave = [(s, e) for s, q in zip(searches, queues, strict=True) for e in q[first : first + size]]
            calls = [search.call(entry) for search, entry in wave]
            for (search, entry), result in zip(wave, run(f"Search, round {round_ + 1}", calls), strict=True):
                search.results[entry] = result
            last_wave = time.monotonic() - began


def typical(searches: list[Search]) -> Search:
    """Return the fold that represents an arm: its winner won most often, and has the median length."""
    wins = Counter(search.winner[0] for search in searches)

    def rank(k: int) -> tuple[int, float]:  # only the first round has every candidate in every fold
        return -wins[k], sum(search.loss((k, search.lengths[0])) for search in searches if search.results)

    best = min(wins, key=rank)
    agreeing = sorted((search for search in searches if search.winner[0] == best), key=lambda s: s.winner)
    return agreeing[len(agreeing) // 2]
