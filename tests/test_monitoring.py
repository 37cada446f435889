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
