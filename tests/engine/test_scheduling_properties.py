import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from tpu_bench.engine.admission import Admission, Claim, Limits
from tpu_bench.engine.cache import Cache
from tpu_bench.engine.commands import simple_commands
from tpu_bench.engine.execution import this_machine
from tpu_bench.engine.scheduler import Scheduler
from tpu_bench.engine.step import Status, Step

wants = st.tuples(st.integers(0, 6), st.integers(1, 120), st.booleans(), st.sampled_from([(), ("0",), ("0", "1")]))


@given(st.integers(1, 4), st.lists(wants, max_size=25), st.randoms())
def test_admission_never_overcommits_and_starts_everything(cores, wanted, random):
    admission = Admission(Limits(cores, 100))
    for index, want in enumerate(wanted):
        admission.add(Claim((index,), str(index), *want))
    finished = []
    while admission.waiting or admission.running:
        while admission.next({}):
            pass
        running = list(admission.running.values())
        devices = [claim.device for claim in running if claim.devices]
        assert running
        assert sum(claim.cores for claim in running) <= cores
        assert len(set(devices)) == len(devices)
        assert None not in devices
        if len(running) > 1:
            assert sum(claim.memory for claim in running) <= 100
            assert not any(claim.alone for claim in running)
        finished.append(random.choice(running).key)
        admission.release(finished[-1])
    assert sorted(map(int, finished)) == list(range(len(wanted)))


@given(st.integers(2, 8))
def test_a_stream_of_small_steps_never_starves_a_big_one(cores):
    admission = Admission(Limits(cores, 100))
    admission.add(Claim((0,), "first", 1, 10))
    admission.add(Claim((1,), "big", 1, 100))
    for index in range(100):
        admission.add(Claim((2, index), str(index), 1, 10))
    started = []
    while "big" not in started:
        while claim := admission.next({}):
            started.append(claim.key)
        admission.release(next(iter(admission.running)))
    assert 2 <= started.index("big") <= 2 * cores + 1


def test_nothing_is_admitted_while_real_use_is_near_the_limit():
    admission = Admission(Limits(4, 100))
    for index in range(2):
        admission.add(Claim((index,), str(index), 1, 1))
    assert admission.next({}).key == "0"
    assert admission.next({"0": 96}) is None
    assert admission.next({"0": 50}).key == "1"


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sets(st.integers(0, 9), max_size=3), st.integers(0, 4)), max_size=10), st.integers(1, 3))
def test_real_steps_run_once_in_order_unless_one_before_them_failed(graph, cores):
    with tempfile.TemporaryDirectory() as folder:
        steps, expected = [], {}
        for index, (earlier, luck) in enumerate(graph):
            needs = tuple(str(need) for need in earlier if need < index)
            command = f"echo {index} >>order; [ {luck} != 0 ]"
            steps.append(Step(str(index), command, folder, f"{folder}/{index}.log", needs=needs, memory=1))
            is_blocked = any(expected[need] is not Status.OK for need in needs)
            expected[str(index)] = Status.SKIPPED if is_blocked else Status.OK if luck else Status.FAILED
        (order_file := Path(folder, "order")).touch()
        with this_machine(Limits(cores, 1 << 30)) as site:
            outcomes = Scheduler(steps, Cache(Path(folder)), site).run()
        order = order_file.read_text().split()
    assert {step: outcome.status for step, outcome in outcomes.items()} == expected
    assert sorted(order) == sorted(step for step, status in expected.items() if status is not Status.SKIPPED)
    assert all(order.index(need) < order.index(step.id) for step in steps if step.id in order for need in step.needs)


@given(st.text("ab /=-'\"\\;&|()<>$#\n", max_size=20))
def test_any_shell_line_splits_into_commands_that_have_words(line):
    assert all(simple_commands(line))
