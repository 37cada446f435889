import itertools
import json
import sys

import pytest

from tpu_bench.system import machine

BUILD = ("build", "--mlir", "--jobs", "4")
MIB = 1 << 20


def hog(mebibytes, seconds):
    return f"{sys.executable} -c 'import time; held = bytes([1]) * ({mebibytes} << 20); time.sleep({seconds})'; true"


def spans(zoo):
    events = json.loads((zoo.out / "logs/build.trace.json").read_text())["traceEvents"][1:]
    return [(event["name"].partition("/")[0], event["ts"], event["ts"] + event["dur"]) for event in events]


def overlapping(zoo):
    pairs = itertools.combinations(spans(zoo), 2)
    return {"".join(sorted([a[0], b[0]])) for a, b in pairs if a[1] < b[2] and b[1] < a[2]}


@pytest.mark.thorough
def test_a_step_needs_its_measured_peak_else_its_hint_else_2_gib(zoo):
    for name in "ab":
        zoo.case(name, mlir_transform=hog(100, 1))
    zoo.run(*BUILD, "--memory", "3G")
    assert overlapping(zoo) == set()
    steps = zoo.steps(*BUILD, "--memory", "400M", "--force")
    assert overlapping(zoo) == {"ab"}
    assert 100 * MIB < steps["a/mlir_transform"]["peak_memory"] < 150 * MIB
    zoo.run(*BUILD, "--memory", "180M", "--force")
    assert overlapping(zoo) == set()

    for name in "cd":
        zoo.case(name, mlir_transform="sleep 1", memory_hint=1024)
    zoo.run(*BUILD, "--memory", "180M")
    assert overlapping(zoo) == {"cd"}


def test_a_step_bigger_than_the_budget_or_marked_single_runs_alone(zoo):
    zoo.case("a", mlir_transform="sleep 0.5", memory_hint=4 << 20)
    zoo.case("b", mlir_transform="sleep 0.5", memory_hint=1024, build_single_process=True)
    for name in "cd":
        zoo.case(name, mlir_transform="sleep 1", memory_hint=1024)
    stderr = zoo.run(*BUILD, "--memory", "1G").stderr
    assert "a/mlir_transform may need 4.0 GiB, more than the budget of 1.0 GiB; it runs alone" in stderr
    assert overlapping(zoo) == {"cd"}


@pytest.mark.thorough
def test_when_steps_outgrow_the_budget_the_newest_is_stopped_and_queued_again(zoo):
    for name in "ab":
        zoo.case(name, mlir_transform=hog(150, 3), memory_hint=1024)
    assert "b/mlir_transform was stopped to free memory" in zoo.run(*BUILD, "--memory", "250M").stderr
    assert [name for name, *_ in spans(zoo)].count("b") == 2


def test_a_step_killed_for_memory_is_retried_once_alone(zoo):
    zoo.case("a", mlir_transform="[ -e ../tried ] || { touch ../tried; kill -9 $$; }", memory_hint=1024)
    zoo.case("b", mlir_transform="sleep 1", memory_hint=1024)
    assert "trying once more, alone" in zoo.run(*BUILD).stderr
    *_, (retried, start, _) = spans(zoo)
    assert retried == "a"
    assert start >= next(end for name, _, end in spans(zoo) if name == "b")


def test_the_longest_chain_starts_first(zoo):
    zoo.case("a", mlir_transform="true")
    zoo.case("b", mlir_transform="true", mlir_calibration="true")
    zoo.case("c", mlir_transform="sleep 0.5")
    zoo.run("build", "--mlir", "--jobs", "1")
    assert spans(zoo)[0][0] == "b"
    zoo.run("build", "--mlir", "--jobs", "1", "--force")
    assert spans(zoo)[0][0] == "c"


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/outer/inner\n",
            "sys/fs/cgroup/outer/inner/memory.max": "max",
            "sys/fs/cgroup/outer/inner/cpu.max": "max 100000",
            "sys/fs/cgroup/outer/memory.max": "1000",
            "sys/fs/cgroup/outer/memory.current": "700",
            "sys/fs/cgroup/outer/memory.stat": "anon 500\ninactive_file 150\nactive_file 50\n",
            "sys/fs/cgroup/outer/cpu.max": "250000 100000",
        },
        {  # v1 in a container, where the group's own folder is mounted as the top
            "proc/self/cgroup": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000",
            "sys/fs/cgroup/memory/memory.usage_in_bytes": "700",
            "sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 200\n",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "250000",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
        },
    ],
    ids=["v2", "v1"],
)
def test_control_groups_limit_memory_and_cores(zoo, files):
    for name, text in files.items():
        zoo.write(name, text)
    assert list(machine.cgroup_memory_headroom(zoo.root)) == [500]
    assert list(machine.cgroup_core_limits(zoo.root)) == [3]
