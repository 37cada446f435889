"""How two sides take turns. Their rounds are made up, so no test depends on the machine."""

import itertools
import math
import random
import statistics

import pytest

from tpu_bench.results.paired import is_settled, paired
from tpu_bench.timing.turns import in_alternation


class Side:
    def __init__(self, ms, speeds, order):
        self.ms, self.speeds, self.order = ms, speeds, order

    def take(self, turn):
        self.order.append(self)
        return [self.ms * next(self.speeds) for _ in range(min(turn.rounds, math.ceil(turn.seconds * 1000 / self.ms)))]


def pair(ours, theirs, speeds, **options):
    order = []
    return in_alternation(Side(ours, speeds, order), Side(theirs, speeds, order), None, **options), order


def noise(sigma, seed=0):
    dice = random.Random(seed)
    return (dice.lognormvariate(0, sigma) for _ in itertools.count())


@pytest.mark.parametrize("we_begin", [True, False])
def test_a_machine_that_slows_down_steadily_cancels(we_begin):
    timed, order = pair(22, 20, (1.01**turn for turn in itertools.count()), we_begin=we_begin)
    assert timed.ratio == pytest.approx(1.1, rel=0.011)
    assert order[0].ms == (22 if we_begin else 20) and all(a is not b for a, b in itertools.pairwise(order))


def test_a_noisy_machine_gets_more_turns_up_to_a_limit():
    quiet, noisy = (pair(20, 20, noise(sigma))[0] for sigma in (0.002, 0.2))
    assert len(quiet.ours) == 20 and quiet.error < 0.01 < noisy.error
    assert 1800 <= sum(noisy.ours) + sum(noisy.theirs) < 1900


def test_a_given_number_of_rounds_is_kept_to():
    assert len(pair(3, 3, noise(0.2), time_rounds=7)[0].ours) == 7


def test_a_pairs_error_is_as_large_as_its_ratio_varies():
    found = [pair(20, 20, noise(0.2, seed))[0] for seed in range(300)]
    spread = statistics.stdev(math.log(each.ratio) for each in found)
    assert statistics.fmean(each.error for each in found) == pytest.approx(spread, rel=0.2)


def test_one_pair_on_a_busy_machine_does_not_hide_a_slowdown():
    ratios = [1.1, 1.104, 0.95, 1.097, 1.101, 1.099]
    assert is_settled(ratios, 0.05, 1, [0.005, 0.005, 0.15, 0.005, 0.005, 0.005])
    assert not is_settled(ratios, 0.05, 1, [0.005] * 6)


def test_processes_that_differ_by_more_than_their_errors_count_alike():
    ratios = [0.7, 1.3, 0.8, 1.25]
    assert paired(ratios, errors=[0.001, 0.03, 0.001, 0.03]).value == pytest.approx(paired(ratios).value, abs=0.002)


class Counting:
    def __init__(self, ms_of_round):
        self.rounds = map(ms_of_round, itertools.count())

    def take(self, turn):
        taken = []
        while len(taken) < turn.rounds and sum(taken) < turn.seconds * 1000:
            taken.append(next(self.rounds))
        return taken


def test_slow_rounds_count_no_more_in_the_ratio_than_in_a_median():
    timed = in_alternation(Counting(lambda _: 2), Counting(lambda n: 1 if n < 150 else 3), None)
    assert timed.ratio == pytest.approx(statistics.median(timed.ours) / statistics.median(timed.theirs)) == 2


def test_a_far_slower_old_side_ends_the_pair():
    timed = in_alternation(Counting(lambda _: 0.01), Counting(lambda _: 500), None)
    assert (len(timed.theirs), len(timed.ours)) == (4, 200)
