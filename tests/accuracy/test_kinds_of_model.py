"""Valid models of less usual kinds are scored, each sample by its own outputs."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from scoring import node, save, save_arrays, save_linear, score, tensor
from tpu_bench.errors import InputError

LABELS = [0, 1, 2, 2, 1, 1, 0]
ONE_HOT = np.eye(3, dtype="f4")[LABELS]


def holds(folder, **options):
    """Agreement with a limit meets each sample in another place of another batch."""
    assert score(folder, **options).value("top1") == 1
    options = {name: options[name] for name in options.keys() & {"data", "graph"}}
    assert [score(folder, "agreement", limit=limit, **options).value("max_error") for limit in (None, 2)] == [0, 0]


@pytest.mark.parametrize(
    ("values", "options", "note"),
    [
        ([0.1, 0.4, 0.6, 1], {}, "a probability"),
        ([-3, -0.2, 0.2, 4], {}, "a logit"),
        ([0, 0.6, 0.8, 1], {"threshold": 0.7}, ""),
    ],
)
def test_one_output_for_two_classes(tmp_path, values, options, note):
    save_linear(tmp_path, [[1]], batch=3)
    save_arrays(tmp_path, np.float32(values), [0, 0, 1, 1])
    row = score(tmp_path, "text_classification", **options)
    assert (row.value("accuracy"), row.value("f1"), note in row.note) == (1, 1, True)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("classes", [[3, 5, 9], ["setosa", "iris", "virginica"]])
def test_scikit_learns_label_and_zipmap(tmp_path, classes, batch):
    kind, dtype = ("strings", object) if isinstance(classes[0], str) else ("ints", np.int64)
    coefficients = np.eye(3).ravel().tolist()
    nodes = [
        node(
            "LinearClassifier",
            ["x"],
            ["label", "p"],
            domain="ai.onnx.ml",
            coefficients=coefficients,
            intercepts=[0.0] * 3,
            **{f"classlabels_{kind}": classes},
        ),
        node(
            "ZipMap",
            ["p"],
            ["probability"],
            domain="ai.onnx.ml",
            **{f"classlabels_{kind.replace('ints', 'int64s')}": classes},
        ),
    ]
    key, value = helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    maps = helper.make_value_info(
        "probability", helper.make_sequence_type_proto(helper.make_map_type_proto(key, value))
    )
    save(tmp_path, nodes, [tensor("x", [batch, 3])], [tensor("label", [batch], dtype), maps])
    save_arrays(tmp_path, ONE_HOT, [classes[label] for label in LABELS])
    holds(tmp_path)
    assert score(tmp_path, output="probability").value("top1") == 1


def test_a_model_that_gives_only_the_class_has_no_top5(tmp_path):
    save(tmp_path, [node("ArgMax", ["x"], ["y"], axis=1)], [tensor("x", [2, 3])], [tensor("y", [2, 1], np.int64)])
    save_arrays(tmp_path, ONE_HOT, LABELS)
    assert [score(tmp_path).value(name) for name in ("top1", "top5")] == [1, None]


@pytest.mark.parametrize(("batch", "axis", "sizes"), [(1, 1, [1, 1, 1]), (3, 1, [1, 1, 1]), (3, 0, [1, 1, 1])])
def test_a_sequence_output(tmp_path, batch, axis, sizes):
    output = helper.make_tensor_sequence_value_info("y", TensorProto.FLOAT, None)
    save(
        tmp_path, [node("SplitToSequence", ["x", "n"], ["y"], axis=axis)], [tensor("x", [batch, 3])], [output], n=sizes
    )
    save_arrays(tmp_path, ONE_HOT, LABELS)
    holds(tmp_path)


@pytest.mark.parametrize("batch", [1, 2, 4])
def test_a_sequence_of_several_shapes(tmp_path, batch):
    output = helper.make_tensor_sequence_value_info("y", TensorProto.FLOAT, None)
    save(tmp_path, [node("SplitToSequence", ["x", "n"], ["y"], axis=1)], [tensor("x", [batch, 8])], [output], n=[3, 5])
    save_arrays(tmp_path, np.hstack([ONE_HOT, np.ones((7, 5))]), LABELS)
    holds(tmp_path)


@pytest.mark.parametrize("shape", [[2], [2, 1]])
def test_a_model_that_takes_text(tmp_path, shape):
    nodes = [node("LabelEncoder", ["x"], ["y"], domain="ai.onnx.ml", keys_strings=["good"], values_floats=[1.0])]
    save(tmp_path, nodes, [tensor("x", shape, object)], [tensor("y", shape)])
    (tmp_path / "set").mkdir()
    (tmp_path / "set/a.csv").write_text("good,1\nbad,0\nm\u00e4\u00dfig,0\n")
    holds(tmp_path, data={"preprocess": "text"})


def test_text_for_a_model_of_numbers_asks_for_a_tokenizer(tmp_path):
    save_linear(tmp_path, np.eye(3))
    save_arrays(tmp_path, ["good"], [1])
    with pytest.raises(InputError, match="takes float32, but `input` makes text; give a `tokenizer`"):
        score(tmp_path)


@pytest.mark.parametrize("batch", [1, 2])
def test_a_scalar_input_and_sizes_of_0(tmp_path, batch):
    nodes = [
        node("Concat", ["past", "x"], ["all"], axis=1),
        node("Mul", ["all", "gain"], ["y"]),
        node("Abs", ["past"], ["none"]),
    ]
    inputs = [tensor("gain", []), tensor("past", [batch, 0]), tensor("x", [batch, 3])]
    save(tmp_path, nodes, inputs, [tensor("y", [batch, 3]), tensor("none", [batch, 0])])
    save_arrays(tmp_path, [{"gain": -2, "past": np.ones(0), "x": -row} for row in ONE_HOT], LABELS)
    holds(tmp_path)


@pytest.mark.parametrize("batch", [1, 2, 3])
@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
def test_a_batch_axis_that_is_not_the_first(tmp_path, batch, order):
    nodes = [node("ReduceSum", ["x", "time"], ["sum"]), node("Transpose", ["sum"], ["y"], perm=order)]
    save(tmp_path, nodes, [tensor("x", [5, batch, 3])], [tensor("y", [None] * 3)], time=[0])
    save_arrays(tmp_path, [np.eye(5)[:, [index % 5]] * row for index, row in enumerate(ONE_HOT)], LABELS)
    holds(tmp_path, graph={"batch_axes": (1,)})
    if batch > 1:
        with pytest.raises(InputError, match="check `batch_axis`"):
            score(tmp_path)


@pytest.mark.parametrize("batch", [1, 2])
def test_inputs_that_the_data_lacks_get_their_input_values(tmp_path, batch):
    nodes = [node("Concat", ["past", "x"], ["all"], axis=1), node("Mul", ["all", "gain"], ["y"])]
    inputs = [tensor("gain", [batch, 1]), tensor("past", [batch, 0]), tensor("x", [batch, 3])]
    save(tmp_path, nodes, inputs, [tensor("y", [batch, 3])])
    save_arrays(tmp_path, -ONE_HOT, LABELS)
    with pytest.raises(InputError, match="give the others in `input_values`"):
        score(tmp_path)
    for gain in (-2, {"min": -9, "max": -3}):  # each has its own references
        holds(tmp_path, graph={"values": {"gain": gain}})


def test_a_samples_own_value_wins_over_input_values(tmp_path):
    save(
        tmp_path, [node("Mul", ["x", "gain"], ["y"])], [tensor("x", [2, 3]), tensor("gain", [])], [tensor("y", [2, 3])]
    )
    save_arrays(tmp_path, [{"gain": 1, "x": row} for row in ONE_HOT], LABELS)
    holds(tmp_path, graph={"values": {"gain": -1}})


def test_a_model_with_no_batch_axis(tmp_path):
    save(tmp_path, [node("Abs", ["x"], ["y"])], [tensor("x", [3])], [tensor("y", [3])])
    save_arrays(tmp_path, ONE_HOT, LABELS)
    holds(tmp_path)
