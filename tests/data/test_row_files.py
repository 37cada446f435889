"""Text and labels in JSON Lines, Parquet and `metadata.csv`."""

import json
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpu_bench.data import row_files
from tpu_bench.data.metadata import listed_in_metadata
from tpu_bench.data.text_sets import open_texts
from tpu_bench.errors import InputError

TEXTS = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\ufeff")).map(str.strip).filter(bool)


def save(file, rows):
    if file.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), file)
    else:
        file.write_text("".join(json.dumps(row, ensure_ascii=False) + "\r\n\r\n" for row in rows), "utf-8-sig")
    return file


def samples(location, sentences=1, **options):
    dataset = open_texts(location, {"source": {}, **options}, sentences)
    return [(*json.loads(dataset.read(entry.name)), entry.label) for entry in dataset.entries]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
@given(st.lists(st.tuples(TEXTS | st.just("Total"), TEXTS, st.floats(-1e9, 1e9)), min_size=1, max_size=4))
def test_every_row_is_read_as_it_was_written(name, pairs):
    rows = [{"idx": 7, "Sentence1": a, "sentence2": b, "score": score} for a, b, score in pairs]
    with tempfile.TemporaryDirectory() as folder:
        assert samples(save(Path(folder, name), rows).parent, 2) == pairs


def test_labels_may_be_words_or_booleans(tmp_path):
    file = save(tmp_path / "a.jsonl", [{"body": "a", "mood": "POS"}, {"mood": False, "body": "b"}])
    assert samples(file, label_names={"pos": 1}) == [("a", 1), ("b", 0)]


def test_a_table_of_an_older_kind_in_the_folder_wins(tmp_path):
    save(tmp_path / "a.jsonl", [{"text": "new", "label": 1}])
    (tmp_path / "a.tsv").write_text("old\t0\n")
    assert samples(tmp_path) == [("old", 0)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"text": "b"', "not valid JSON"),
        ('["b", 1]', "each line must be one object"),
        ('{"text": "b"}', "this row has no 'label'"),
        ('{"text": null, "label": 1}', "this row has no 'text'"),
        ('{"text": ["b"], "label": 1}', "'text' must be text"),
        ('{"text": "b", "label": -1}', "the label must be a class number"),
        ('{"text": "b", "label": NaN}', "the label must be a number"),
    ],
)
def test_a_bad_row_is_named(tmp_path, line, message):
    (tmp_path / "a.jsonl").write_text(f'{{"text": "a", "label": 0}}\n\n{line}\n')
    with pytest.raises(InputError, match=f"a.jsonl:3: .*{message}"):
        samples(tmp_path)


def test_parquet_that_is_too_long_or_cut_short_is_refused(tmp_path, monkeypatch):
    file = save(tmp_path / "a.parquet", [{"text": "a", "label": 0}] * 3)
    monkeypatch.setattr(row_files, "MAX_ROWS", 2)
    with pytest.raises(InputError, match="passes the limit"):
        samples(file)
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(InputError, match="cannot be read as Parquet"):
        samples(file)


def labels(folder, table, **options):
    for name in "ab":
        (folder / name).touch()
    (folder / "Metadata.csv").write_bytes(table.encode("utf-16"))
    return [entry.label for entry in listed_in_metadata(folder, {"source": {}, "label_column": "Y", **options}).entries]


@pytest.mark.parametrize(
    ("table", "wanted"),
    [
        ("file_name,y\na,1\nb,2\na,1", [1, 2]),
        ("y;file_name\n1,5;a\n2;b", [1.5, 2.0]),
        ("file_name,y\na,007\nb,12", ["007", "12"]),
        ('file_name,y\na,"so, no"\nb,12', ["so, no", "12"]),
    ],
)
def test_labels_in_a_csv_are_numbers_only_if_all_are(tmp_path, table, wanted):
    assert repr(labels(tmp_path, table)) == repr(wanted)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("b,so, no", "quote a text"),
        ("c,cat", "there is no file c"),
        ("a,dog", "another label"),
        ("b,cow", "`label_names` lacks 'cow'"),
        ("b", "this row has no 'y'"),
    ],
)
def test_a_bad_line_of_metadata_is_named(tmp_path, line, message):
    with pytest.raises(InputError, match=f"(?i)csv:3: .*{message}"):
        labels(tmp_path, f"file_name,y\na,Cat\n{line}", label_names={"cat": 0, "dog": 1})
