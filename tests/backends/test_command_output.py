"""A number from another tool counts only if its work happened, and only from the rows that hold it."""

import json

import pytest

from support import needs
from tpu_bench.backends.command.readers import values_in
from tpu_bench.backends.command.running import run
from tpu_bench.errors import BenchError, InputError

CRASH = "sh -c 'exit 3'"


@pytest.mark.parametrize(
    "line",
    [
        "{} | cat",
        "true | {} | cat; true",
        "{}\necho done",
        "{}; echo done",
        "{} && echo ok\necho done",
        "cd . &&\n  {} &&\n  echo ok\necho done",
        "x=; ${{x}}{} && echo ok; echo done",
        'x=; "$x"{} && echo ok; echo done',
        "echo $({})",
        "echo `{} | cat`",
        "({}; true) | cat",
        "for i in 1 2; do {}; true; done",
        "f() {{ {}; true; }}; f",
        "{} & sleep 0.1 & wait",
        "{} & sleep 0.1; wait",
        "trap 'true' EXIT; {} | cat",
        "{} & true & sleep 0.2; wait",
        "set -u; for i in 1 2; do {} & done; true & sleep 0.2; (true & wait); wait",
        "{} & a=$!; true & wait $a $!",
        "{} & true & sleep 0.1; wait %1 %2",
        "({}) & (true) & sleep 0.1; wait",
        "{} & {{ true; }} & sleep 0.1; wait",
        "{} 2>&1 | cat & sleep 0.1; wait",
        "f() {{ {}; }}; f | cat &\nsleep 0.1\nwait",
        "{} && echo 'a||b' # or || not\necho done",
        "true || true && {} && echo ok; echo done",
        "({}; true) && echo ok",
        "f() {{ {}; true; }}; f && echo ok",
        "cd . && {{ {}; true; }} && echo ok",
        "cd . && for i in 1 2; do [ $i = 2 ] || {}; done >/dev/null && echo ok",
        "echo --batch $({}) && echo done",
        'cd . && echo "$({})" >/dev/null && echo done',
        "echo $({} && echo a)",
        "command {} && echo a; echo b",
        "sleep 0.1 && {} & kill -0 $!; wait",
    ],
)
def test_a_timed_command_fails_if_any_part_of_it_does(line):
    needs("bash")
    assert run(line.format(CRASH), keeps_output=False).seconds > 0
    with pytest.raises(BenchError, match=r"exit code 3 at `.+; a `wall_time` counts only if every part works"):
        run(line.format(CRASH), keeps_output=False, is_timed=True)


@pytest.mark.parametrize(
    "line",
    [
        "{} || true; echo ok",
        "if {}; then echo no; fi; echo ok",
        "[ -e absent ] && {}\necho ok",
        "{} && echo no || true\necho ok",
        "! {}; echo ok",
        "set -u; {} & wait $! || true; true & wait; true & wait %+; (true & wait); wait; echo ok",
        "true & true & sleep 0.1; wait %1 %2; echo ok",
        "sleep 9 >/dev/null 2>&1 & a=$!; sleep 0.2 & wait %2; kill $a; echo ok",
        "true | true & wait; sleep 0.1 | cat & wait %+; wait; echo ok",
        "true & wait; [ 'a & (b' = a\\ \\&\\ \\(b ] && echo ok",
        "true & cat <(true) <(true); sleep 0.1; wait; echo ok",
        "command -v absent && echo no; echo ok",
        "set +e; {} && echo no; echo ok",
        "cd . && for i in 1; do {0} || true; if {0}; then true; fi; done && echo ok",
        "echo a | while read x; do true; done && echo ok",
        "set +e; {}; echo ok",
        "ls absent 2>/dev/null || true\nls . >/dev/null && echo ok\ntrue",
        'echo "$({} || true)ok" && true; true',
        "sleep 9 >/dev/null 2>&1 & p=$!; sleep 0.1; kill $p; wait; echo ok",
        "IFS=,; sleep 0.1 & sleep 0.1 & wait; echo ok",
        "x=$({}) || x=ok; echo $x",
        "sleep 0 & sleep 0 & wait; exec 3>&1 9>&1; echo ok >&3",
    ],
)
def test_a_failure_that_a_timed_command_expects_is_none(line):
    needs("bash")
    assert run(line.format(CRASH), keeps_output=True, is_timed=True).stdout == "ok\n"


@pytest.mark.parametrize(
    "line",
    [
        'echo "$({} && echo ok; true)"',
        'eval "{} && echo ok; echo done"',
        "{{ {}; echo x; }} || exit 1",
        '[ -n "$({})" ] && echo a; echo b',
    ],
)
def test_a_crash_within_quotes_or_a_guarded_group_fails_a_timed_command(line, tmp_path):
    needs("bash")
    (crash := tmp_path / "crash").write_text("#!/bin/sh\nkill -SEGV $$\n")
    crash.chmod(0o755)
    with pytest.raises(BenchError, match="SIGSEGV"):
        run(line.format(crash), keeps_output=False, is_timed=True)


def test_a_crash_in_a_pipeline_fails_the_row(zoo):
    needs("bash")
    zoo.case("m", commands={"run": [{"command": f"{CRASH} | cat", "metrics": {"time": {"wall_time": True}}}]})
    assert "exit code 3" in zoo.error("run", code=1)


def test_each_repeat_of_a_timed_command_has_to_write_its_outputs(zoo):
    def timing(command, output):
        return {"run": [{"command": command, "outputs": [output], "metrics": {"time": {"wall_time": True}}}]}

    zoo.case("file", processes=3, commands=timing("[ -e model ] || echo work | tee model >>calls", "model"))
    zoo.case("folder", processes=2, commands=timing("[ -e b ] || { mkdir b; echo work >b/model; }", "b"))
    assert "exit code 0, but it did not write b" in zoo.error("run", "--full", code=1)
    assert (zoo.out / "file/cpu/calls").read_text() == "work\n" * 3


ROWS = [("", 9), ("", 11), ("mean", 10), ("median", 10), ("stddev", 1.4), ("cv", 0.14)]


def benchmark_json(rows):
    entries = [
        {"name": f"infer/8_{kind}", "run_type": "aggregate", "aggregate_name": kind, "real_time": value}
        if kind
        else {"name": "infer/8", "run_type": "iteration", "real_time": value}
        for kind, value in rows
    ]
    return json.dumps({"context": {"num_cpus": 2}, "benchmarks": entries}, indent=2)


def benchmark_lines(form):
    return "".join(form.format(f"infer/8{'_' * bool(kind)}{kind}", value) for kind, value in ROWS)


@pytest.mark.parametrize(
    ("text", "metric", "values"),
    [
        (benchmark_json(ROWS), {"json": "benchmarks.*.real_time"}, [9, 11]),
        (benchmark_json(ROWS), {"jmespath": "avg(benchmarks[].real_time)"}, [10]),
        (benchmark_json(ROWS), {"regex": r'"real_time": (.+)'}, [9, 11]),
        (benchmark_json(ROWS), {"jmespath": "benchmarks[?aggregate_name == 'stddev'].real_time"}, [1.4]),
        (benchmark_json(ROWS), {"json": "benchmarks.2.real_time"}, [10]),
        (benchmark_json(ROWS), {"json": "context.num_cpus"}, [2]),
        (benchmark_json(ROWS[2:]), {"json": "benchmarks.*.real_time", "take": "first"}, [10, 10, 1.4, 0.14]),
        ("name,real_time\n" + benchmark_lines('"{}",{}\n'), {"csv": "real_time"}, [9, 11]),
        (benchmark_lines("{}   {} ms\n"), {"regex": r"(\S+) ms"}, [9, 11]),
        (benchmark_lines("{}   {} ms\n"), {"regex": r"_median +(\S+) ms"}, [10]),
        (benchmark_lines("run<int, 2>/{}   {} ms\n"), {"regex": r"(\S+) ms"}, [9, 11]),
        ("name,real_time\n" + benchmark_lines('"run<int, 2>/{}",{}\n'), {"csv": "real_time"}, [9, 11]),
        (benchmark_json(ROWS).replace("infer/8", "shape={1,3}"), {"json": "benchmarks.*.real_time"}, [9, 11]),
        (benchmark_json(ROWS).replace("aggregate_name", "x"), {"json": "benchmarks.*.real_time"}, [9, 11]),
        (
            "".join(f"[0:0{n}] {x}" for n, x in enumerate(benchmark_lines("{} {} ms\n").splitlines(True))),
            {"regex": r"(\S+) ms"},
            [9, 11],
        ),
        ("name,ms\na,1\nb,2\nTotal,3\n", {"csv": "ms", "take": "mean"}, [1, 2]),
        ("name,ms\na,1\nb,2\nTotal,3\n", {"csv": "ms", "take": "last"}, [1, 2, 3]),
        ("name,ms\nreduce_mean,1\nreduce,2\n", {"csv": "ms"}, [1, 2]),
    ],
)
def test_google_benchmarks_aggregates_are_no_repetitions(text, metric, values):
    assert values_in(text, "log", metric) == values


def test_aggregates_alone_are_not_averaged():
    with pytest.raises(InputError, match="mixes the aggregate rows mean, median, stddev, cv; pick one"):
        values_in(benchmark_json(ROWS[2:]), "log", {"json": "benchmarks.*.real_time"})


@pytest.mark.parametrize(
    ("text", "metric", "message"),
    [
        (benchmark_json(ROWS), {"json": "benchmarks.-1.real_time"}, "this is the cv row, and no time"),
        ('{"benchmarks": [{"error_occurred": true, "t": 1}]}', {"json": "benchmarks.0.t"}, "has `error_occurred`"),
        ('{"benchmarks": [{"time_unit": "s", "t": 1}]}', {"json": "benchmarks.0.t"}, "but its `time_unit` is s"),
        ("name,ms,status\na,1,ok\nb,,FAILED\n", {"csv": "ms", "take": "sum"}, "log:3: this line has no `ms`"),
    ],
)
def test_a_number_that_is_not_the_time_is_refused(text, metric, message):
    with pytest.raises(InputError, match=message):
        values_in(text, "log", metric | {"is_time": True, "unit": "ms"})


def test_the_unit_of_the_row_that_is_read_counts():
    text = '{"benchmarks": [{"time_unit": "ms", "t": 1}, {"time_unit": "s", "t": 2}]}'
    assert values_in(text, "log", {"json": "benchmarks.0.t", "is_time": True, "unit": "ms"}) == [1]
    with pytest.raises(InputError, match="but its `time_unit` is s"):
        values_in(text, "log", {"json": "benchmarks.1.t", "is_time": True, "unit": "ms"})


def test_a_row_that_is_taken_for_a_total_is_not_left_out_in_silence():
    assert values_in("op,ms\nadd,1\nsum,9\n", "log", {"csv": "ms", "take": "max"}, notes := []) == [1]
    assert notes == ["`ms` leaves out 1 row named like a total"]


def test_the_row_says_that_aggregates_were_left_out(zoo):
    zoo.write("m/out.json", benchmark_json(ROWS))
    time = {"json": "benchmarks.*.real_time", "unit": "ms", "take": "mean"}
    zoo.case("m", commands={"run": [{"command": "cat $(home)/out.json", "metrics": {"time": time}}]})
    zoo.run("run")
    assert [(x["time(ms)"], x["note"]) for x in zoo.table()] == [
        ("10.000", "the aggregate rows mean, median, stddev, cv are left out")
    ]


def test_against_says_when_both_sides_are_the_same_build(zoo):
    needs("strace")
    timing = {"command": "cat model", "metrics": {"time": {"regex": "(.+)", "unit": "ms"}}}
    for name, line in (("same", "echo 10 >model"), ("other", "echo $(ms) >model")):
        zoo.case(name, ms=10, processes=2, commands={"build": [line], "run": [timing]})
    zoo.run("build", "--full", "--outdir", "old", "--set", "ms=10.0")
    zoo.run("run", "--full", "--against", "old")
    notes = {row["name"]: row.get("note", "") for row in zoo.table()}
    assert notes == {"same": "both sides of --against are the same build", "other": ""}


@pytest.mark.thorough
def test_against_an_outdir_whose_program_was_upgraded_in_place_is_undecided(zoo):
    zoo.program("vendor-bench", "#!/bin/sh\necho 10 ms\n")
    timing = {"command": "timeout 9 vendor-bench", "metrics": {"time": {"regex": r"(\d+) ms", "unit": "ms"}}}
    zoo.case("m", processes=3, commands={"run": [timing]})
    zoo.run("run", "m", "--outdir=old")
    assert zoo.json("run", "m", "--against=old", "--strict")["verdict"] == "passed"
    zoo.program("vendor-bench", "#!/bin/sh\necho 20 ms\n")
    (change,) = zoo.json("run", "m", "--against=old", "--strict", code=1)["comparison"]["changes"]
    assert change["verdict"] == "inconclusive" and "timed with another vendor-bench" in change["note"]
    comparison = zoo.json("run", "m", "--baseline=old", "--metric=time", code=1)["comparison"]
    assert "the sides differ in the program vendor-bench" in str(comparison["warnings"])
    assert "`time` is judged by its median" in str(comparison["warnings"])


@pytest.mark.thorough
def test_the_old_side_s_time_is_the_one_that_it_gave(zoo):
    zoo.write("old/m/cpu/times", "5 ms\n" * 3)
    zoo.write("output/m/cpu/times", "5 ms\n30 ms\n10 ms\n")
    in_turn = "head -n 1 times | tee -a times; sed -i 1d times"  # round and round: a doubtful row is timed again
    timing = {"command": in_turn, "metrics": {"time": {"regex": r"(\d+) ms", "unit": "ms"}}}
    zoo.case("m", processes=3, commands={"run": [timing]})
    (change,) = zoo.json("run", "m", "--against=old", "--threshold=500%")["comparison"]["changes"]
    assert (change["old"], change["new"]) == (5, 10)
    zoo.write("old/.tpu-bench/toolchain.json", "{")
    assert "not known which toolchain built old" in zoo.error("run", "m", "--against=old")
