import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

import toy_text
from tpu_bench.data.text_sets import read_table
from tpu_bench.errors import InputError
from tpu_bench.harness.text_classification import HARNESS

ROWS = [('a good, "fine" film; really', 1), ("bad", 0), ("it 's 3", 1)]
PAIRS = [("a, b", "c", 4.5), ("d", 'e "f"', 0.25)]


def saved(rows, delimiter, header=None):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([header, *rows] if header else rows)
    return text.getvalue()


def read(text, sentences=1, **options):
    return [(*texts, label) for texts, label, _ in read_table(text, "set", options, sentences)]


@pytest.mark.thorough
def test_accuracy_and_f1_with_a_short_last_batch(zoo):
    # Two true positives, one false positive, one true negative, one false negative.
    table = "text,label\ngood,pos\ngood film,1\ngood good bad,0\nbad,neg\nbad film,POS\n"
    toy_text.add_case(zoo, ("\ufeff" + table).encode(), batch=2, input={"label_names": {"neg": 0, "pos": 1}})
    (record,) = zoo.json("precision")["records"]
    (row,) = zoo.table("text_classification")
    assert (row["accuracy"], row["f1"], row["samples"], row["dataset"]) == ("60.00%", "66.67%", "5", "text/dev.tsv")
    assert [name for name, right in record["hits"].items() if not right] == ["dev.tsv:4", "dev.tsv:6"]


@pytest.mark.thorough
def test_a_row_says_which_line_was_left_out_as_a_total(zoo):
    toy_text.add_case(zoo, "text,label\ngood,1\nSubtotal,1\nbad,0\n")
    assert "dev.tsv:3: 1 total left out" in zoo.json("precision")["records"][0]["note"]


@given(st.integers(2, 6), st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1))
def test_f1_is_scikit_learns(classes, pairs):
    chosen, labels = ([number % classes for number in side] for side in zip(*pairs, strict=True))
    rankings = [[(best + place) % classes for place in range(classes)][:5] for best in chosen]
    theirs = f1_score(labels, chosen, average="binary" if classes == 2 else "macro", zero_division=0)
    assert HARNESS.score(rankings, labels, None)["f1"].value == pytest.approx(theirs, abs=1e-12)


@pytest.mark.thorough
def test_spearman_of_mean_pooled_pairs(zoo):
    # The cosines fall from line to line. The scores swap the last two: 1 - 6 * 2 / (4 * 15).
    table = "good;good good;5\ngood;good good bad;3,5\ngood;good bad;0,5\ngood;bad;1\n"
    toy_text.add_case(zoo, table, "sentence_pair", {"type": "similarity", "output": "words"}, batch=3)
    zoo.run("precision")
    assert zoo.table("similarity")[0]["spearman"] == "0.800"


@pytest.mark.parametrize("delimiter", "\t,;")
def test_tables_as_people_save_them(delimiter):
    for before in ("", "My set\n\n", "# from the web\n"):
        assert read(before + saved(ROWS, delimiter)) == ROWS
        assert read(before + saved(ROWS, delimiter, ["Sentence", "LABEL"]) + "\n\n") == ROWS
        assert read(before + saved(PAIRS, delimiter, ["sentence1", "sentence2", "score"]), 2) == PAIRS
    assert read(saved([row[::-1] for row in ROWS], delimiter)) == ROWS
    numbered = [(number, *row) for number, row in enumerate(ROWS)]
    assert read(saved(numbered, delimiter, ["idx", "sentence", "label"])) == ROWS
    assert read(saved(numbered, delimiter), label_column="3") == ROWS


def test_a_lone_quote_in_a_tsv_and_fasttext_lines():
    assert read('"half\t1\nother"\t0\n') == [('"half', 1), ('other"', 0)]
    assert read("__label__neg a, b\n__label__pos c\n", label_names={"neg": 0, "pos": 1}) == [("a, b", 0), ("c", 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a b\tyes\nc\t1\nd\t0\n", "set:1: the label must be a number, not 'yes'"),
        ("a\t1\nb\nc\t0\n", "set:2: this line has 1 cell"),
        ("a,1\nb, c,0\nd,1\n", "set:2: this line has 3 cells"),
        ("a\t1\nb\t0.5\n", "set:2: the label must be a class number"),
        ('a,1\n"b,0\nc,1\n', "set:2: this is not valid CSV"),
        ("0\ta\t1\n1\tb\t0\n", "set:1: cannot tell which"),
        ("text\tlabel\na\t\nb\t1\nc\t0\n", "set:2: this line has 1 cell"),
        ('"two\nlines"\t1\nb\t0\nc\t0\n', "set:1: this line has 1 cell"),
        ("a\tpos\nb\tneg\n", "give `label_names`"),
    ],
)
def test_no_row_is_dropped_or_guessed(text, message):
    with pytest.raises(InputError) as error:
        read(text)
    assert message in str(error.value)


@given(
    st.lists(st.tuples(st.from_regex(r'[a-z] [a-z ,;"]{0,9}[a-z]', fullmatch=True), st.integers(0, 9)), min_size=1),
    st.sampled_from("\t,;"),
)
def test_any_saved_table_reads_back(rows, delimiter):
    assert read(saved(rows, delimiter)) == rows


@given(st.text('ab1#,;\t"\n .'), st.integers(1, 2))
def test_any_text_gives_rows_or_a_message(text, sentences):
    try:
        assert all(len(row) == sentences + 1 for row in read(text, sentences))
    except InputError as error:
        assert error.where.file == "set"
