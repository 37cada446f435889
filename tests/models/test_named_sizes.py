"""`shapes` as `{batch: 1, sequence: 128, past: 0}`."""

import re

import pytest
from onnx import helper

import toy
from tpu_bench.errors import InputError
from tpu_bench.models import Request
from tpu_bench.models.shapes import settle
from tpu_bench.runtimes.declared import Declared
from tpu_bench.system.files import read_json

# As Optimum names them.
DECODER = {
    "ids": ["batch_size", "sequence_length"],
    "mask": ["batch_size", "past_sequence_length + 1"],
    "keys": ["batch_size", 2, "past_sequence_length", 4],
}


def save_model(folder, inputs=DECODER):
    nodes = [helper.make_node("Identity", [name], [f"{name}_out"]) for name in inputs]
    return toy.save_graph(folder / "model.onnx", nodes, inputs, {f"{name}_out": None for name in inputs})


@pytest.mark.parametrize(
    ("inputs", "shapes"),
    [
        (DECODER, [[2, 5], [2, 8], [2, 2, 3, 4]]),
        ({"a": ["seq_len", "B"], "b": ["total_sequence_length", "bs"]}, [[5, 2], [8, 2]]),
        ({"a": [None, "2*sequence + past"]}, [[2, 13]]),
    ],
)
def test_a_name_finds_its_axes_however_the_exporter_spells_it(tmp_path, inputs, shapes):
    facts = toy.fix_shapes(save_model(tmp_path, inputs), sizes={"batch": 2, "sequence": 5, "past": 3})
    assert [shape for _, shape, _ in read_json(facts)["inputs"]] == shapes


@pytest.mark.parametrize(
    ("inputs", "sizes", "message"),
    [
        (DECODER, {"sequnce": 5, "past": 0}, "no size named 'sequnce'; did you mean"),
        (DECODER, {"sequence": 5}, "does not give the model's past"),
        ({"a": ["batch", None]}, {}, "an open size of 'a' has no name"),
        ({"a": [1, "sequence"]}, {"batch": 4, "sequence": 5}, "no size named 'batch'"),
        ({"a": [4, "sequence"]}, {"sequence": 5}, "batch size is fixed at 4"),
    ],
)
def test_sizes_that_a_row_would_misstate_are_refused(tmp_path, inputs, sizes, message):
    with pytest.raises(InputError, match=re.escape(message)):
        toy.fix_shapes(save_model(tmp_path, inputs), sizes={"batch": 1} | sizes)


def test_an_input_without_names_keeps_its_example_unless_that_starts_with_the_batch():
    examples = {"memory": (4096, 64), "x": (2, 8), "mask": (2, 3)}
    inputs = [
        Declared(name, ["batch", "sequence"] if name == "x" else [None] * 2, "", x) for name, x in examples.items()
    ]
    shapes, _ = settle(inputs, [None, 0, None], Request("FP32", sizes={"batch": 4, "sequence": 5}))
    assert shapes == [[4096, 64], [4, 5], [4, 3]]


@pytest.mark.thorough
def test_a_language_model_gets_rows_for_prefill_and_decoding_in_tokens_a_second(zoo):
    zoo.run("init", save_model(zoo.root), "--name=lm")
    gate = "--set=expect=[{metric: token_rate, shape: batch=2-sequence=1-past=128, above: 1}]"
    zoo.run("run", "--set=batch_sizes=2", "--set=processes=2", "--set=time_rounds=3", gate)
    for row, (shape, phase, tokens) in zip(
        zoo.table(),
        [("batch=2:sequence=128:past=0", "prefill", 256), ("batch=2:sequence=1:past=128", "decode", 2)],
        strict=True,
    ):
        assert (row["shape"], row["phase"], row["batch"]) == (shape, phase, "2")
        assert float(row["token_rate(tokens/s)"]) == pytest.approx(1000 * tokens / float(row["time(ms)"]), rel=0.01)


def test_the_order_and_the_spelling_of_sizes_make_no_other_row(zoo):
    zoo.case(
        "lm", model="model.onnx", shapes=[{"past": 0, "Sequence_Length": 8}, {"batch": 1, "sequence": 8, "past": 0}]
    )
    assert "holds batch=1-sequence=8-past=0 twice" in zoo.error("list", "--full")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"shapes": [{"sequence": 8}, [1, 8]]}, "by name in every entry or in none"),
        ({"shapes": [{"sequence": 0}]}, "must be 1 or more"),
        ({"shapes": [{"../x": 1}]}, "is no name for a size"),
        ({"shapes": [{"sequence": 1, "past": 8}], "harness": {"type": "agreement"}}, "needs an entry with `past: 0`"),
        ({"shapes": [{"sequence": 1}], "commands": {"run": "true"}}, "only a case with a `model`"),
    ],
)
def test_a_wrong_entry_is_refused(zoo, keys, message):
    zoo.case("lm", model="model.onnx", **keys)
    assert message in zoo.error("check")
