"""`agreement` holds tonight's ONNX Runtime to the outputs that an earlier one gave."""

import shutil

import numpy as np
import onnx
import onnxruntime
import pytest

import toy
from scoring import node, save, save_arrays, save_linear, score, tensor
from support import FIXTURES
from tpu_bench.errors import BenchError
from tpu_bench.harness import reference_files

SAMPLES = np.float32([[1, 2], [3, -1], [0.5, 4], [-2, 1]])
NEGATING = """
import os, sys
if os.path.exists(os.environ["BREAK"]) and "tpu_bench.harness" in " ".join(sys.orig_argv):
    from onnxruntime import InferenceSession as Session
    run = Session.run
    Session.run = lambda *arguments: [-each for each in run(*arguments)]
"""


@pytest.fixture
def case(tmp_path):
    save_linear(tmp_path, [[1, 2, 3], [4, 5, 6]], batch=2)
    save_arrays(tmp_path, SAMPLES)
    return tmp_path


@pytest.fixture
def break_runtime(monkeypatch):
    run = onnxruntime.InferenceSession.run

    def change(each_output=np.negative):
        monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *given: list(map(each_output, run(*given))))

    return change


def cosine(case, **options):
    return round(score(case, "agreement", **options).value("cosine"), 6)


def kept(case):
    return {file: file.read_bytes() for file in case.glob("references/*/*")}


@pytest.mark.thorough
def test_only_renewing_or_cleaning_them_accepts_a_changed_runtime(zoo):
    zoo.write(".site/sitecustomize.py", NEGATING)
    zoo.env |= {"PYTHONPATH": str(zoo.root / ".site"), "BREAK": str(zoo.root / ".break")}
    toy.add_case(zoo, harness={"type": "agreement"}, expect=[{"metric": "cosine", "at_least": 0.99}])
    assert "this build's own" in zoo.run("precision").stdout
    assert zoo.ran("precision") == []
    zoo.write(".break", "")
    zoo.run("clean", "--data")
    assert "cosine is -1" in zoo.error("precision", "--force", code=1)
    assert zoo.ran("precision", "--renew-references") == ["precision-FP32", "references"]
    assert "deletes every model's" in zoo.error("clean", "toy", "--references")
    zoo.run("clean", "--references")
    assert not list(zoo.root.glob("data/references/*/*"))


def test_the_note_says_when_a_runtime_is_compared_with_itself(case):
    assert "they are this build's own" in score(case, "agreement").note
    note = score(case, "agreement", runtime="the next build").note
    assert note.startswith(f"references from onnxruntime {onnxruntime.__version__} on 2") and "own" not in note


def test_a_limit_uses_the_same_references_in_other_batches(case, break_runtime):
    assert (cosine(case), cosine(case, limit=2)) == (1, 1)
    break_runtime()
    assert cosine(case, limit=2) == -1


def test_a_broken_runtime_adds_no_references(case, break_runtime):
    cosine(case, limit=1)
    before = kept(case)
    break_runtime(lambda output: output * 1.01)
    with pytest.raises(BenchError, match=r"no longer gives the outputs of onnxruntime.*--renew-references"):
        cosine(case)
    assert kept(case) == before


def test_a_sound_runtime_adds_those_of_new_samples(case):
    cosine(case, limit=1)
    assert "3 of them are this build's own" in score(case, "agreement", runtime="the next build").note


def test_a_renewal_that_ends_half_way_changes_nothing(case, break_runtime):
    cosine(case)
    before, calls = kept(case), iter(range(9))
    break_runtime(lambda output: -output if next(calls) < 2 else output * np.nan)
    with pytest.raises(BenchError, match="holds NaN, so it cannot be a reference"):
        cosine(case, renew=True)
    assert kept(case) == before


def test_what_a_killed_step_left_is_not_kept(case):
    cosine(case, limit=1)
    (folder,) = case.glob("references/[!.]*")
    shutil.copytree(folder, left := folder.with_name(f".partial.{folder.name}"))
    (left / "half.npz").write_bytes(b"PK")
    assert cosine(case) == 1
    assert len(kept(case)) == len(SAMPLES) + 1


def test_a_new_export_keeps_them_and_new_weights_do_not(case, break_runtime):
    cosine(case)
    break_runtime()
    model = onnx.load(case / "model.onnx")
    model.producer_version, model.graph.node[0].name, model.graph.doc_string = "2", "renamed", "exported again"
    onnx.save(model, case / "model.onnx")
    assert cosine(case) == -1
    save_linear(case, [[1, 2, 3], [4, 5, 7]], batch=2)
    assert cosine(case) == 1


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-30], lambda x: x[:200] + b"\7" + x[201:], None])
def test_a_damaged_or_swapped_file_fails_until_it_is_renewed(case, damage):
    cosine(case)
    file, other, *_ = sorted(kept(case))
    file.write_bytes(damage(file.read_bytes()) if damage else other.read_bytes())
    with pytest.raises(BenchError, match=f"{file.name}: this kept reference cannot be read.*--renew-references"):
        cosine(case)
    assert cosine(case, renew=True) == 1


def test_a_newer_format_is_refused(case, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(reference_files, "FORMAT_VERSION", 2)
        cosine(case)
    with pytest.raises(BenchError, match="a newer tpu-bench wrote this"):
        cosine(case)


def test_a_model_that_draws_random_numbers_still_gets_references(tmp_path):
    save(tmp_path, [node("RandomNormalLike", ["x"], ["y"])], [tensor("x", [1, 64])], [tensor("y", [1, 64])])
    cosine(tmp_path, limit=1)
    assert score(tmp_path, "agreement").value("samples") == 8


def test_references_of_format_1_are_found_and_read(tmp_path):
    """The fixture's runtime gave every output the wrong sign. It has the first three of SAMPLES."""
    shutil.copytree(FIXTURES / "references-v1", tmp_path, dirs_exist_ok=True)
    save_arrays(tmp_path, SAMPLES[:3])
    assert cosine(tmp_path) == -1
    save_arrays(tmp_path, SAMPLES)
    with pytest.raises(BenchError, match="no longer gives the outputs"):
        cosine(tmp_path)
