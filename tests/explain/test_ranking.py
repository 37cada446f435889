"""From made-up profiles to culprits."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tpu_bench.explain.kernels import NamedKernel
from tpu_bench.explain.ranking import Sample, changes
from tpu_bench.explain.search import ever_fewer
from tpu_bench.results.explanation import Explanation
from tpu_bench.runtimes.profile import Kernel

OLD = {**{f"conv{n}": 2.0 for n in range(10)}, **{f"act{n}": 0.1 for n in range(10)}, "pool0": 1.0, "fc0": 4.0}


def explained(new, seed=0, outside=0.0, **about):
    """Turns differ by 10%, and a node differs between processes by 3%. `about` has new precisions and devices."""
    random = np.random.default_rng(seed)

    def sample(times, more, about):
        speeds = random.lognormal(0, 0.1, 20)
        turns = {name: ms * speeds * random.lognormal(0, 0.03) for name, ms in times.items()}
        kernels = [
            NamedKernel(name, name[:-1], (name,), Kernel(name, name[:-1], x, *about.get(name, ("FP32", "CUDA"))))
            for name, x in turns.items()
        ]
        return Sample(sum(turns.values()) + more, kernels)

    pairs = [[sample(OLD | new, outside, about), sample(OLD, 0, {})] for _ in range(5)]
    return changes(Explanation("row", "time", ""), pairs)


def test_the_culprit_is_not_the_slowest_node():
    found = explained({"act3": 3.1})
    assert [each.node for each in found.culprits] == ["act3"]
    low, high = found.culprits[0].interval
    assert 2.5 < low < high < 3.5 and found.line.startswith(("act `act3`: +3", "act `act3`: +2."))


def test_the_same_work_has_no_culprit():
    assert sum(bool(explained({}, seed).culprits) for seed in range(100)) <= 2


def test_an_even_slowdown_has_no_culprit():
    found = explained({name: ms * 1.5 for name, ms in OLD.items()})
    assert (found.culprits, found.unexplained) == ([], 1) and "spread over many" in found.line


def test_a_type_is_named_when_all_its_nodes_are_slower():
    found = explained({f"act{n}": 0.8 for n in range(10)})
    assert {each.op for each in found.culprits} == {"act"} and found.line.startswith("10 act nodes, most of all")


def test_the_rest_of_a_change_is_not_explained():
    assert 0.4 < explained({"act3": 10.1}, outside=10).unexplained < 0.6


def test_a_node_that_the_profiler_overstates_gets_no_more_than_the_change():
    found = explained({"act3": 30.1}, outside=-20)
    assert [(each.node, each.share) for each in found.culprits] == [("act3", 1)]
    assert found.line.startswith(f"act `act3`: {found.change_ms:+.2g} ms, 100%") and found.change_ms < 12


def test_a_node_that_left_its_device_says_so():
    (culprit,) = explained({"conv1": 9}, conv1=("FP64", "CPU")).culprits
    assert culprit.finding == "it left CUDA for CPU; it ran in FP32, and now in FP64"


@settings(max_examples=60)
@given(
    st.lists(st.lists(st.integers(0, 30), max_size=4), min_size=1), st.sets(st.integers(0, 30), min_size=1, max_size=4)
)
def test_the_search_ends_at_just_the_layers_that_are_needed(groups, needed):
    found = list(ever_fewer(groups, needed.issubset))
    assert all(map(needed.issubset, found))
    assert set(found[-1]) == needed if needed <= {x for group in groups for x in group} else not found
