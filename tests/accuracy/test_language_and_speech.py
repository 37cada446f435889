"""Perplexity and word error rate, on models whose right scores can be worked out."""

import json
import math

import jiwer
import numpy as np
import pytest
from onnx import helper

import toy
import toy_text
from tpu_bench.data.database import Sample
from tpu_bench.data.text import names_by_role
from tpu_bench.data.text_sets import only_table
from tpu_bench.errors import BenchError
from tpu_bench.harness import HARNESSES, Answer

# The chance of each word after each other one. The logits are not normalised.
BIGRAMS = np.random.default_rng(0).dirichlet(np.ones(len(toy_text.WORDS)), len(toy_text.WORDS))
CORPUS = ["good film bad", "film film good good bad film", "bad good"]
TOKENS = ["<pad>", "|", *"abct"]


def add_language_model(zoo, source, length, batch=1):
    nodes = [helper.make_node("Gather", ["table", "input_ids"], ["logits"])]
    shapes = {"input_ids": [batch, length]}, {"logits": [batch, length, len(BIGRAMS)]}
    toy.save_graph(zoo.root / "lm/lm.onnx", nodes, *shapes, {"table": np.log(BIGRAMS).astype("f4") + 3}, ["input_ids"])
    toy_text.save_tokenizer(zoo.root / "lm/tokenizer.json")
    options = {"preprocess": "corpus", "source": source, "tokenizer": "tokenizer.json", "length": length}
    zoo.case("lm", onnx="lm.onnx", input=options, harness={"type": "perplexity"})


@pytest.mark.parametrize(
    ("source", "length", "batch"), [("a.jsonl", 4, 2), pytest.param("a.txt", 5, 1, marks=pytest.mark.thorough)]
)
def test_perplexity_counts_each_token_but_a_window_s_first_and_no_padding(zoo, source, length, batch):
    zoo.write("lm/a.jsonl", "\n".join(json.dumps({"Text": line}) for line in CORPUS))
    zoo.write("lm/a.txt", "\r\n".join(CORPUS).encode("utf-16"))
    add_language_model(zoo, source, length, batch)
    ids = [toy_text.WORDS.index(word) for word in " ".join(CORPUS).split()]
    chances = [BIGRAMS[ids[at - 1], ids[at]] for at in range(len(ids)) if at % length]
    (row,) = zoo.json("precision", "lm")["records"]
    assert row["metrics"]["perplexity"]["value"] == pytest.approx(math.prod(chances) ** (-1 / len(chances)), rel=1e-5)


@pytest.mark.parametrize(
    ("given", "names"),
    [
        (["ids", "positions"], ["ids", "", "positions"]),
        (["attention_mask", "input_ids"], ["input_ids", "attention_mask", ""]),
        (["masked_ids", "b", "c"], ["masked_ids", "b", "c"]),
    ],
)
def test_an_inputs_name_tells_its_role_before_its_place_does(given, names):
    assert names_by_role(given, ("input_ids", "attention_mask", "position_ids")) == names


def test_a_folders_licence_is_no_corpus(zoo):
    zoo.write("LICENSE.txt", "good")
    assert only_table(zoo.write("test.jsonl", "{}").parent).name == "test.jsonl"
    with pytest.raises(BenchError, match="name the one file"):
        only_table(zoo.write("notes.txt", "good").parent)


def frames(text):
    """A dot is a blank."""
    return np.eye(len(TOKENS), dtype="f4")[[TOKENS.index(x.replace(".", "<pad>")) for x in text]]


@pytest.mark.thorough
def test_wer_of_a_ctc_model_is_jiwer_s_and_follows_its_vocabulary(zoo):
    heard = {"aa.||cc.at": "A cat.", "t.tab|b..c": "tab, b c"}
    toy.save_graph(zoo.root / "asr/m.onnx", [helper.make_node("Relu", ["x"], ["y"])], *({x: [1, 10, 6]} for x in "xy"))
    rows = [json.dumps({"file_name": f"{number}.npy", "text": text}) for number, text in enumerate(heard.values())]
    zoo.write("asr/clips/metadata.jsonl", "\n".join(rows))
    for number, text in enumerate(heard):
        np.save(zoo.root / f"asr/clips/{number}.npy", frames(text))
    zoo.write("asr/vocab.json", json.dumps({token: number for number, token in enumerate(TOKENS)}))
    harness = {"type": "wer", "vocabulary": "vocab.json", "normalize": True}
    zoo.case(
        "asr", onnx="m.onnx", input={"preprocess": "arrays", "source": "clips", "label_column": "text"}, harness=harness
    )
    metrics = zoo.json("precision", "asr", "--tag=good")["records"][0]["metrics"]
    texts = ["a cat", "tab b c"], ["a cat", "ttab bc"]
    assert (metrics["wer"]["value"], metrics["cer"]["value"]) == (jiwer.wer(*texts), jiwer.cer(*texts)) == (0.6, 2 / 12)

    zoo.write("asr/vocab.json", json.dumps(["<pad>", "|", *"abcd"]))
    changes = zoo.json("precision", "asr", "--baseline=good", code=1)["comparison"]["changes"]
    assert [(x["verdict"], x["new"]) for x in changes if x["metric"] == "wer"] == [("regression", 0.8)]


def transcribed(output, label, **options):
    return HARNESSES.get("wer").predict(Answer(Sample("a", [], label), [{"y": output}]), options, {})


def test_wer_of_texts_counts_words_heard_in_silence():
    predictions = [transcribed(np.array(text), label) for text, label in [("a b", ""), ("", "c"), ("D e", "d\te")]]
    assert HARNESSES.get("wer").score(predictions, [], None)["wer"].value == 4 / 3


@pytest.mark.parametrize(
    ("output", "label", "tokens", "message"),
    [
        (frames("abc"), 7, TOKENS, "label is not text"),
        (frames("abc").T, "a", TOKENS, "has 6 tokens, but the output is"),
        (frames("abc") * np.nan, "a", TOKENS, "NaN"),
        (frames("abc"), "a", ["_", *TOKENS[1:]], "give `blank`"),
    ],
)
def test_wer_refuses_what_it_cannot_read(zoo, output, label, tokens, message):
    with pytest.raises(BenchError, match=message):
        transcribed(output, label, vocabulary=str(zoo.write("vocab.json", json.dumps(tokens))))
