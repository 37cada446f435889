"""Real models of the Hub, from `init --hub` to a score. They share the user's cache, with its PyTorch toolchain."""

import json
import subprocess

import pytest
import yaml

from support import PROJECT, Zoo, shared
from tpu_bench.stages.frameworks import converters_python, snapshot_of
from tpu_bench.tree.model_source import TORCH, Source

QUICK = "--set=processes=1", "--set=time_rounds=2"
THEIR_CLASSES = """
import glob, json, sys, torch, transformers
from PIL import Image
model = transformers.AutoModelForImageClassification.from_pretrained(sys.argv[1])
processor = transformers.AutoImageProcessor.from_pretrained(sys.argv[1], backend="pil")
best = lambda file: model(**processor(Image.open(file).convert("RGB"), return_tensors="pt")).logits.argmax().item()
print(json.dumps({file.rpartition("/")[2]: best(file) for file in glob.glob(sys.argv[2] + "/images/*")}))
"""
THEIR_PERPLEXITY = """
import math, sys, torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
tokens = tokenizer(open(sys.argv[2]).read(), return_tensors="pt").input_ids
windows = [each for each in tokens.split(128, dim=1) if each.shape[1] > 1]
total = sum(model(each, labels=each).loss.item() * (each.shape[1] - 1) for each in windows)
print(math.exp(total / sum(each.shape[1] - 1 for each in windows)))
"""
ONE_STEP_AFTER_ANOTHER = """
import sys, numpy
from tpu_bench.runtimes.torch.loading import load
model, ids = load({"folder": sys.argv[1]}), numpy.arange(5, 14)[None]
def step(tokens, past, before):
    past = past or [numpy.zeros((1, x.sizes[1], 0, x.sizes[3]), "f4") for x in model.inputs[2:]]
    past = [numpy.pad(x, [(0, 0), (0, 0), (before - x.shape[2], 0), (0, 0)]) for x in past]  # what slid out
    return list(model.run([tokens, numpy.ones((1, before + tokens.shape[1]), "i8"), *past]).values())
whole, last = step(ids, None, 0), step(ids[:, 8:], step(ids[:, :8], None, 0)[1:], 8)
print(abs(whole[0][:, 8:] - last[0]).max() / abs(last[0]).max())
"""
SAVE_TINY = """
import sys, transformers as t
sizes = dict(vocab_size=99, hidden_size=16, intermediate_size=16, num_hidden_layers=2, num_attention_heads=2)
config = t.MistralConfig(**sizes, num_key_value_heads=1, sliding_window=4)
t.MistralForCausalLM(config).save_pretrained(sys.argv[1] + "/lm")
t.BertModel(t.BertConfig(**sizes)).save_pretrained(sys.argv[1] + "/bert")
"""
OWN_CODE = """
import pathlib, transformers
pathlib.Path({!r}).touch()
class Mine(transformers.BertModel): pass
"""


@pytest.fixture
def zoo(tmp_path):
    return Zoo(tmp_path / "zoo")


def in_pytorch(code, *arguments):
    code = f"from tpu_bench.runtimes.torch import hub; hub.prepare_imports({{}})\n{code}"
    with converters_python(Source(TORCH, {})) as python:
        done = subprocess.run([python, "-c", code, *arguments], capture_output=True, text=True, cwd=PROJECT)
    assert not done.returncode, done.stderr
    return json.loads(done.stdout or "null")


def add_case(zoo, repository, *flags):
    """Return the folder of its files."""
    zoo.run("init", "--hub", repository, "--name=m", *flags)
    return snapshot_of(yaml.safe_load((zoo.root / "m/config.yaml").read_text())["model"]).folder


@pytest.mark.slow
def test_a_causal_model_gets_both_phases_and_transformers_own_perplexity(zoo):
    text = zoo.write("text.txt", "".join(shared("data/sst2/dev.tsv").read_text().splitlines(True)[:40]))
    folder = add_case(zoo, "distilbert/distilgpt2", "--data", text)
    zoo.run("run", *QUICK)
    assert [(row["phase"], row["status"]) for row in zoo.table()] == [("prefill", "ok"), ("decode", "ok")]
    zoo.run("precision", "--strict", "--set=expect=[{metric: perplexity, below: 1000}]")
    (row,) = zoo.table("perplexity")
    assert float(row["perplexity"]) == pytest.approx(in_pytorch(THEIR_PERPLEXITY, folder, text), rel=1e-3)


@pytest.mark.slow
def test_a_saved_model_runs_its_own_code_only_on_request_and_never_on_missing_weights(zoo):
    in_pytorch(SAVE_TINY, zoo.root)
    assert in_pytorch(ONE_STEP_AFTER_ANOTHER, zoo.root / "lm") < 1e-5
    config, mark = json.loads((zoo.root / "bert/config.json").read_text()), zoo.root / "it ran"
    zoo.write("bert/config.json", json.dumps(config | {"architectures": ["BertForSequenceClassification"]}))
    assert "lack weights that BertForSequenceClassification uses: classifier" in zoo.error("init", "bert", "--name=m")

    zoo.write("bert/mine.py", OWN_CODE.format(str(mark)))
    zoo.write(
        "bert/config.json", json.dumps(config | {"architectures": ["Mine"], "auto_map": {"AutoModel": "mine.Mine"}})
    )
    zoo.env["HF_MODULES_CACHE"] = str(zoo.root / ".modules")
    assert "if you trust it" in zoo.error("init", "bert", "--name=m") and not mark.exists()
    zoo.run("init", "bert", "--name=m", "--remote-code")
    assert mark.exists() and zoo.values("m")["model"]["remote_code"]


@pytest.mark.slow
def test_distilbert_scores_its_known_accuracy(zoo):
    add_case(zoo, "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "--data", shared("data/sst2"))
    zoo.run("precision")
    assert zoo.table("text_classification")[0]["accuracy"] == "91.06%"


@pytest.mark.slow
def test_resnet_gives_transformers_own_answers(zoo):
    folder = add_case(zoo, "microsoft/resnet-50", "--data", data := shared("data/imagenet-ccby-100"))
    zoo.run("precision")
    ours = json.loads(next(zoo.out.glob("m-*/cpu/predictions-FP32.json")).read_text())
    chosen = {name.rpartition("/")[2]: best[0] for name, best in zip(ours["names"], ours["predictions"], strict=True)}
    assert chosen == in_pytorch(THEIR_CLASSES, folder, data)


@pytest.mark.slow
@pytest.mark.parametrize(
    "repository",
    [
        *("timm/resnet18.a1_in1k", "google/vit-base-patch16-224", "facebook/dinov2-small", "facebook/detr-resnet-50"),
        *("sentence-transformers/all-MiniLM-L6-v2", "dslim/bert-base-NER", "HuggingFaceTB/SmolLM2-135M-Instruct"),
        *("google-t5/t5-small", "openai/whisper-tiny", "facebook/wav2vec2-base-960h"),
    ],
)
def test_a_model_goes_from_init_to_a_timing(zoo, repository):
    add_case(zoo, repository)
    zoo.run("run", *QUICK)
    assert {row["status"] for row in zoo.table()} == {"ok"}
