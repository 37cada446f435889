import contextlib

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import toy
from tpu_bench.errors import InputError
from tpu_bench.results.stats_file import read_stats

STATS = """name,version,prec,shape,gops,time(ms),measurement
res,-,FP16,N/A,N/A,N/A,N/A
res,-,FP32,1x3x224x224,8.200,8.000,measured
res,-,BF16,1x3x224x224,8.200,2.500,measured
res,-,INT8-asym,1x3x224x224,8.200,2.000,measured
res,-,INT8,1x3x224x224,8.200,1.250,measured
res,-,FP32,4x3x224x224,32.800,30.000,measured
res,-,INT8,4x3x224x224,32.800,3.000,measured
res,-,INT8,8x3x224x224,65.600,nan,measured
res,-,FP32,1x3x64x64,0.700,1.000,measured
res_core2,-,INT8,1x3x224x224,8.200,5.000e-02,measured
'=CMD(),-,FP16,1x384:1x384,N/A,4.000,estimated
"""
LINES = [
    ("vision", "res", "3*224*224", 125, 400, 800, 1333.33, "N/A", "N/A", 8.2, None),
    (None, "res", "3*64*64", 1000, "N/A", "N/A", "N/A", "N/A", "N/A", 0.7, None),
    (None, "res_core2", "3*224*224", "N/A", "N/A", 20000, "N/A", "N/A", "N/A", 8.2, None),
    ("language", "=CMD()", "384:384", "N/A", 250, "N/A", "N/A", "N/A", "N/A", "N/A", "estimated"),
]


def sheet_of(zoo, stats, *flags):
    zoo.case("vision/res", deploy="x")
    zoo.case("language/bert", name="=CMD()", cali="x")
    zoo.write("stats.csv", stats)
    zoo.run("make_table", "--stat", "stats.csv", "--model_zoo", ".", *flags)
    return openpyxl.load_workbook(zoo.root / "formatted_result.xlsx").active


def test_make_table_has_tpu_perfs_layout(zoo):
    sheet = sheet_of(zoo, STATS)
    _, titles, columns, *lines = sheet.iter_rows(min_row=1, values_only=True)
    assert sheet.title == "BM1684X"
    assert [*filter(None, titles)] == ["NetClass", "NetName", "Shape", "BM1684X Benchmark(qps)", "Gops", "Resource"]
    assert columns[3:9] == ("fp32", "fp16", "int8 1batch", "int8 4batch", "int8 8batch", "int8 16batch")
    assert lines == LINES
    assert {"A2:A3", "D2:I2", "A4:A6"} <= set(map(str, sheet.merged_cells.ranges))
    assert sheet["B7"].data_type == "s"
    assert sheet_of(zoo, STATS, "--target", "BM1684")["E3"].value == "int8 1batch"


def test_make_table_reads_a_csv_as_a_spreadsheet_saves_it(zoo):
    saved = (
        "Nightly results;;\n\n"
        + STATS.replace(",", ";").replace(".", ",").replace("name", "Name")
        + ";;;\nTotal;;;;9;9\n"
    )
    sheet = sheet_of(zoo, saved.replace("\n", "\r\n").encode("utf-8-sig"))
    assert list(sheet.iter_rows(min_row=4, values_only=True)) == LINES


@given(st.lists(st.sampled_from(["a", "1", ",", ";", ".", '"', "\n", "e", "N/A"]), max_size=25).map("".join))
def test_any_stats_file_gives_numbers_or_an_input_error(tmp_path_factory, text):
    (file := tmp_path_factory.getbasetemp() / "stats.csv").write_text(f"name,prec,shape,time(ms)\n{text}")
    with contextlib.suppress(InputError):
        assert all(isinstance(row.number("time(ms)"), float | None) for row in read_stats(file))


@pytest.mark.thorough
@pytest.mark.parametrize("name", ['=CMD("a,b")', "-2+3"])
def test_a_name_stays_text_in_a_csv(zoo, name):
    toy.add_case(zoo)
    zoo.run("run", "--set", f"name={name}")
    assert zoo.table()[0]["name"] == f"'{name}"
