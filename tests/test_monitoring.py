import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import toy
from tpu_bench import monitoring
from tpu_bench.cli.main import main


@pytest.fixture(autouse=True)
def no_listeners():
    yield
    monitoring.clear_event_listeners()


def test_a_listener_gets_the_metadata_that_it_takes():
    plain, some, everything = [], [], []
    monitoring.register_event_listener(plain.append)
    monitoring.register_event_listener(lambda event, b=0: some.append(b))
    monitoring.register_event_listener(lambda event, **metadata: everything.append(metadata))
    monitoring.record_event("/e", a=1, b=2)
    monitoring.unregister_event_listener(plain.append)
    monitoring.record_event("/f")
    assert (plain, some, everything) == (["/e"], [2, 0], [{"a": 1, "b": 2}, {}])
    with pytest.raises(AssertionError):
        monitoring.unregister_event_listener(plain.append)


def test_the_engine_reports_its_steps_and_a_failing_listener_breaks_nothing(zoo, capsys):
    toy.add_scored_case(zoo)
    seen, progress = [], []
    monitoring.register_event_listener(lambda event: 1 / 0)
    monitoring.register_event_listener(seen.append)
    monitoring.register_scalar_listener(lambda event, value, total, step: progress.append((value, total, step[:9])))
    assert main(["lmdb", "--root", str(zoo.root)]) == 0
    assert seen == [f"/tpu_bench/{name}" for name in ("engine/start", "step/start", "step/end", "engine/end")]
    assert progress[-1] == (16, 16, "logs/lmdb")
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_jax_s_private_names_and_copies():
    a, b = [].append, [].append
    for listener in (a, b):
        monitoring.register_event_duration_secs_listener(listener)
    monitoring.get_event_duration_listeners().clear()
    monitoring._unregister_event_duration_listener_by_index(-2)
    assert monitoring.get_event_duration_listeners() == [b]
    for unregister, argument in (
        (monitoring._unregister_event_duration_listener_by_index, 1),
        (monitoring._unregister_event_duration_listener_by_index, -2),
        (monitoring._unregister_event_duration_listener_by_callback, a),
        (monitoring._unregister_event_listener_by_callback, b),
    ):
        with pytest.raises(AssertionError):
            unregister(argument)


def test_threads_lose_no_event_and_no_listener():
    seen = []

    def work(_):
        for _ in range(200):
            monitoring.register_event_listener(listener := lambda event: None)
            monitoring.record_event("/e")
            monitoring.unregister_event_listener(listener)

    monitoring.register_event_listener(seen.append)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert len(seen) == 1600 and monitoring.get_event_listeners() == [seen.append]


@pytest.mark.thorough
def test_real_jax_s_compile_times_become_metrics_and_reach_a_zoo_s_listener(zoo):
    event = "/jax/core/compile/backend_compile_duration"
    zoo.write("config.yaml", "default_target: cpu\nlisteners: {duration: [watch:note]}")
    zoo.write("watch.py", "def note(event, seconds, step):\n    print('heard', event, step)")
    zoo.write(
        "job/job.py",
        """
        import jax
        from tpu_bench import monitoring
        assert not [name for name in dir(jax.monitoring) if "event" in name and not hasattr(monitoring, name)]
        monitoring.forward_jax_events()
        monitoring.forward_jax_events()
        monitoring.record_scalar("/answer", jax.jit(lambda x: 2 * x)(21.0), by="job")
        """,
    )
    metrics = {"compile_time": {"event": event, "take": "sum", "unit": "s"}, "answer": {"event": "/answer"}}
    zoo.case("job", commands={"run": [{"command": "$(python) $(home)/job.py", "metrics": metrics}]})
    assert zoo.run("run", "--events", "events.jsonl").stdout.count(f"heard {event} job/cpu/run-1") == 1
    events = {each["event"]: each for each in map(json.loads, (zoo.root / "events.jsonl").read_text().splitlines())}
    assert (events["/answer"]["value"], events["/answer"]["metadata"]) == (42, {"by": "job", "step": "job/cpu/run-1"})
    assert float(zoo.table()[0]["compile_time(s)"]) > 0 and zoo.table()[0]["answer"] == "42.000"

    zoo.write("watch.py", "")
    assert "config.yaml:2: error: the listener 'watch:note' does not load" in zoo.error("run")
