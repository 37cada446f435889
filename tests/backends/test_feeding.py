"""A model is tried and timed on the case's own data, and each row says what that was."""

import numpy as np
import pytest
from onnx import helper

import toy
from support import Zoo
from tpu_bench.backends import Model
from tpu_bench.backends.onnxruntime import OnnxRuntime
from tpu_bench.backends.sophgo.portable import SamplesArgs
from tpu_bench.backends.sophgo.samples import write_samples
from tpu_bench.cli.main import main
from tpu_bench.data import FeedArgs, PrepareArgs
from tpu_bench.data.feed import write_feed
from tpu_bench.data.prepare import prepare
from tpu_bench.errors import InputError
from tpu_bench.models import FEED_FILE
from tpu_bench.models.feed import load_feed

QUICK = {"onnx": "model.onnx", "time_rounds": 3, "processes": 1}
ARRAYS = {"preprocess": "arrays", "source": "data"}


def save_picky_model(folder):
    """It gives NaN for a negative `x`, and crashes unless `length` is 4."""
    nodes = [helper.make_node("Sqrt", ["x"], ["root"]), helper.make_node("Reshape", ["root", "length"], ["y"])]
    toy.save_graph(folder / "model.onnx", nodes, {"x": [1, 4], "length": [1]}, {"y": [4]}, integers=["length"])


def save_samples(folder, *samples):
    (folder / "data").mkdir(exist_ok=True)
    for number, sample in enumerate(samples):
        np.savez(folder / f"data/{number}.npz", **sample)


def feed_of(folder, inputs, shapes=None, samples=(), integers=(), **options):
    nodes = [helper.make_node("Identity", [name], [f"{name}_out"]) for name in inputs]
    outputs = {f"{name}_out": None for name in inputs}
    model = toy.save_graph(
        folder / "m.onnx", nodes, inputs, outputs, integers=[*integers, *(f"{x}_out" for x in integers)]
    )
    facts = toy.fix_shapes(model, shapes, has_samples=bool(samples), **options)
    if samples:
        save_samples(folder, *samples)
        write_feed(FeedArgs(folder / FEED_FILE, facts, folder / "data", {"preprocess": "arrays", "source": {}}, "set"))
    return load_feed(facts)


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    zoo = Zoo(tmp_path_factory.mktemp("night"))
    for name, x in (("good", 1.0), ("nan", -1.0)):
        zoo.case(name, **QUICK, input=ARRAYS)
        save_picky_model(zoo.root / name)
        save_samples(zoo.root / name, {"x": np.full(4, x, "f4"), "length": 4})
    zoo.run("run", "--full", code=1)
    return {row["name"]: row for row in zoo.table()}


def test_the_trial_run_and_the_timing_get_the_samples_and_the_row_names_them(night):
    assert night["good"]["status"] == "ok" and night["good"]["fed"].startswith("samples: 0.npz of data #")


def test_nan_from_samples_fails_the_row(night):
    assert (night["nan"]["status"], night["nan"]["time(ms)"]) == ("failed", "N/A")
    assert "the output 'y' holds NaN (fed samples: 0.npz" in night["nan"]["note"]


@pytest.mark.thorough
def test_without_its_data_set_a_case_is_timed_on_its_values_and_noise_and_says_so(zoo):
    zoo.case("m", **QUICK, input=ARRAYS, input_values={"length": 4})
    save_picky_model(zoo.root / "m")
    printed = zoo.run("run").stdout
    assert zoo.table()[0]["fed"].startswith("given: length = 4; noise: x #") and "given + noise" in printed
    assert "not fed its samples: m/data does not exist; the output 'y' holds NaN on made-up inputs" in printed
    error = zoo.error("run", "--set", "input_values={lenght: 4}")
    assert "the model has no input 'lenght'; did you mean 'length'?" in error


def test_a_plugins_step_that_names_only_the_facts_waits_for_the_samples(zoo, monkeypatch):
    needs = set()

    def build(self, plan, model, precisions):
        needs.update(plan.add_build("build", "true", inputs=[model.facts]).needs)
        return []

    toy.add_scored_case(zoo)
    monkeypatch.setattr(OnnxRuntime, "build", build)
    monkeypatch.chdir(zoo.root)
    assert main(["check"]) == 0 and needs == {"toy/cpu/feed"}


@pytest.mark.parametrize(("samples", "expected"), [([{"x": [7.0]}], 7), ([], 3)])
def test_a_chips_build_is_validated_on_the_timed_sample_or_else_on_calibration_data(tmp_path, samples, expected):
    feed_of(tmp_path, {"x": [1, 1]}, samples=samples)
    save_samples(other := Zoo(tmp_path / "other").root, {"x": [3.0]})
    options = {"preprocess": "arrays", "source": {}}
    prepare(PrepareArgs(tmp_path / "db", other / "data", options, ""))
    model = Model(tmp_path / "graph.onnx", tmp_path / "graph.json", tmp_path / "db")
    write_samples(SamplesArgs(model, tmp_path / "list.txt", tmp_path / "example.npz"))
    (listed,) = (tmp_path / "list.txt").read_text().splitlines()
    assert (np.load(tmp_path / "example.npz")["x"].item(), np.load(listed)["x"].item()) == (expected, 3)


def test_made_up_whole_numbers_are_named(tmp_path):
    feed = feed_of(tmp_path, {"x": [1, 2], "length": [1]}, integers=["length"])
    assert feed.text == "noise: x; made up: length = 1" and "made-up length = 1" in feed.notes[0]


def test_an_input_gets_a_value_a_list_or_a_range(tmp_path):
    values = {"a": 0.5, "b": [1, "1e1"], "c": {"min": 2, "max": 4}, "d": 7}
    inputs = {"a": [2], "b": [2, 2], "c": [99], "d": []}
    a, b, c, d = feed_of(tmp_path, inputs, integers="cd", values=values).arrays
    assert (a.tolist(), b.tolist(), set(c), d.tolist()) == ([0.5] * 2, [[1, 10]] * 2, {2, 3, 4}, 7)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (0.5, "it is int64, which cannot hold 0.5"),
        ("many", "cannot hold 'many'"),
        ({"min": 0, "max": 1e30}, "cannot hold 1e.30"),
        ([1, 2, 3], r"the shape \[3\] do not fill its \[2\]"),
        ([[1], [2, 3]], "its lists differ in length"),
    ],
)
def test_a_value_that_an_input_cannot_take_is_an_error_at_its_line(tmp_path, value, cause):
    with pytest.raises(InputError, match=f"config.yaml:3: `input_values.n`: .*{cause}"):
        feed_of(tmp_path, {"n": [2]}, integers="n", values={"n": value}, values_at=("config.yaml", 3))


def test_the_sample_of_the_median_length_is_timed(tmp_path):
    samples = [{"length": length} for length in (1, 900, 50, 2, 800)]
    assert feed_of(tmp_path, {"length": [1]}, samples=samples, integers=["length"]).arrays[0].tolist() == [50]


def test_a_given_value_wins_over_a_sample_and_fills_in_for_what_it_lacks(tmp_path):
    feed = feed_of(tmp_path, {name: [1] for name in "abc"}, samples=[{"a": 1.0, "b": 1.0}], values={"b": 2, "c": 3})
    assert [array.item() for array in feed.arrays] == [1, 2, 3]


@pytest.mark.parametrize(("size", "tokens"), [(2, [5, 6]), (5, [5, 6, 7, 5, 6])])
def test_a_sample_is_cut_or_repeated_along_an_open_axis_and_its_length_follows(tmp_path, size, tokens):
    inputs, sample = {"ids": [1, "n"], "length": [1]}, {"ids": [5, 6, 7], "length": 3}
    feed = feed_of(tmp_path, inputs, ((1, size), (1,)), [sample], integers=inputs)
    assert [array.tolist() for array in feed.arrays] == [[tokens], [size]] and "cut or repeated" in feed.text


@pytest.mark.parametrize(
    ("name", "given", "fed"), [("lens", [4, 4], [40, 40]), ("lens", [3, 2], [30, 20]), ("k", [3, 2], [3, 2])]
)
def test_the_lengths_of_a_batch_follow_a_repeated_axis_or_are_named(tmp_path, name, given, fed):
    inputs, sample = {"x": ["b", "n"], name: ["b"]}, {"x": np.ones((2, 4)), name: given}
    feed = feed_of(tmp_path, inputs, ((2, 40), (2,)), [sample], integers=[name])
    assert feed.arrays[1].tolist() == fed and ("but for k, which may set the work" in feed.text) == (name == "k")


def test_a_sample_that_the_model_cannot_take_is_not_forced_in(tmp_path):
    feed = feed_of(tmp_path, {"x": [1, 4]}, samples=[{"x": np.ones(3)}])
    assert feed.text == "noise: x" and "0.npz: it is [3], but the input 'x' is [1, 4]" in feed.notes[0]


def test_an_integer_input_is_fed_pixels_and_not_what_rounding_leaves_of_them(tmp_path):
    feed_of(tmp_path, {"x": [1, 3, 16, 16]}, integers="x", samples=[{"x": 0}])
    options = {"preprocess": "image", "source": {}, "resize": [16, 16]}
    write_feed(FeedArgs(tmp_path / FEED_FILE, tmp_path / "graph.json", toy.save_images(tmp_path / "i"), options, "set"))
    assert load_feed(tmp_path / "graph.json").arrays[0].min() >= 20


def test_samples_are_stacked_along_the_batch_axis(tmp_path):
    samples = [{"x": np.full(3, value)} for value in (1.0, 2.0)]
    (array,) = feed_of(tmp_path, {"x": [3, "batch"]}, ((3, 4),), samples).arrays
    assert sorted(array.T.tolist()) == [[1] * 3] * 2 + [[2] * 3] * 2


def test_a_sample_may_be_the_whole_of_an_input_that_has_no_batch(tmp_path):
    (array,) = feed_of(tmp_path, {"audio": ["n"]}, ((5,),), [{"audio": [1.0, 2, 3]}]).arrays
    assert array.tolist() == [1, 2, 3, 1, 2]
