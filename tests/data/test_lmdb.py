import io

import lmdb
import numpy as np
import pytest
from PIL import Image

import toy
from support import FIXTURES, wait_for
from tpu_bench.data import image
from tpu_bench.data.database import Database, reading


def databases(zoo):
    return [Database(info.parent) for info in sorted(zoo.root.glob("data/[!.]*/info.yaml"))]


@pytest.mark.thorough
def test_cases_with_one_input_share_a_database_that_follows_its_files(zoo):
    toy.add_scored_case(zoo, "a")
    toy.add_case(zoo, "deep/b", input=toy.INPUT | {"source": "../../images"})
    assert len(zoo.ran("lmdb")) == 1
    (database,) = databases(zoo)
    with lmdb.open(str(database.folder), readonly=True, lock=False) as environment, environment.begin() as transaction:
        assert [key for key, _ in transaction.cursor()][:2] == [b"0000000000__0.png", b"0000000001__1.png"]
    assert [sample.label for sample in database.samples()] == [*range(8)] * 2

    written = (database.folder / "data.mdb").stat().st_mtime_ns
    assert zoo.ran("lmdb") == []
    zoo.run("lmdb", "-o", "another_outdir")
    assert (database.folder / "data.mdb").stat().st_mtime_ns == written

    toy.picture(7).save(zoo.root / "images/0.png")
    zoo.run("lmdb")
    assert next(database.samples()).feeds[0][""].mean() > 0.5
    (database.folder / "data.mdb").write_bytes(b"damaged")
    zoo.run("lmdb")
    assert len(list(database.samples())) == 16
    zoo.run("lmdb", "--set", "input.crop=8")
    assert {next(database.samples()).feeds[0][""].shape for database in databases(zoo)} == {(3, 16, 16), (3, 8, 8)}


def test_one_relative_path_in_two_folders_is_two_data_sets(zoo):
    for name, count in (("a", 2), ("b", 3)):
        toy.save_images(zoo.root / name / "images", count)
        toy.add_case(zoo, name, input=toy.INPUT | {"source": "images"})
    zoo.run("lmdb")
    assert sorted(database.info["count"] for database in databases(zoo)) == [2, 3]


@pytest.mark.thorough
def test_a_killed_preparation_is_not_finished_and_the_map_grows(zoo):
    toy.add_scored_case(zoo, count=120, input=toy.INPUT | {"resize": 300, "crop": 300})
    process = zoo.start("lmdb")
    wait_for(lambda: any(zoo.root.glob("data/.partial.*/data.mdb")))
    process.kill()
    process.communicate()
    assert not databases(zoo)
    zoo.run("lmdb")
    (database,) = databases(zoo)
    assert (database.folder / "data.mdb").stat().st_size > 128 << 20
    assert [sample.name for sample in database.samples()] == [f"{index}.png" for index in range(120)]
    assert not any(zoo.root.glob("data/.partial.*"))


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("3.png", b"not a picture", "images/3.png: this is not an image"),
        ("3.png", None, "images/3.png: the image is corrupt"),
        ("val.txt", b"0.png 0\n1.png 8\n", "images/val.txt:2: the label 8 of 1.png is out of range"),
        ("val.txt", b"0.png 0\n1.png -1\n", "images/val.txt:2: the label -1 of 1.png is out of range"),
        ("val.txt", b"0.png 0\n\ngone.png 1\n", "images/val.txt:3: there is no image gone.png"),
    ],
)
def test_bad_data_is_an_error_that_names_the_file(zoo, file, content, message):
    toy.add_scored_case(zoo, input=toy.INPUT | {"classes": 8})
    zoo.write(f"images/{file}", content or (zoo.root / "images" / file).read_bytes()[:200])
    assert message in zoo.error("lmdb")
    assert not databases(zoo)


@pytest.mark.parametrize(("folders", "labels"), [(["b", "a", "C"], [0, 1, 2]), (["10", "2", "7"], [10, 2, 7])])
def test_class_folders_count_in_order_unless_they_are_numbers(zoo, folders, labels):
    toy.add_case(zoo, input=toy.INPUT)
    for name in folders:
        zoo.write(f"images/{name}/._0.jpg", "a Mac's notes")
        zoo.write(f"images/{name}/Thumbs.db", "")
        toy.picture(0).save(zoo.root / "images" / name / "0.JPG")
    zoo.run("lmdb")
    assert [sample.label for sample in databases(zoo)[0].samples()] == labels


def converted(picture, options=None, **saving):
    picture.save(buffer := io.BytesIO(), **({"format": "PNG"} | saving))
    return image.convert(buffer.getvalue(), options or {"scale": 1})


@pytest.mark.parametrize(
    ("picture", "format", "colour"),
    [
        (Image.new("L", (4, 4), 100), "JPEG", [100, 100, 100]),
        (Image.new("I;16", (4, 4), 100 * 257), "PNG", [100, 100, 100]),
        (Image.new("CMYK", (4, 4), (0, 255, 255, 0)), "JPEG", [255, 0, 0]),
        (Image.new("RGBA", (4, 4), (10, 20, 30, 128)), "PNG", [10, 20, 30]),
        (Image.new("RGB", (4, 4), (0, 255, 0)).quantize(), "PNG", [0, 255, 0]),
    ],
    ids=["grey", "16 bits", "CMYK", "alpha", "palette"],
)
def test_every_kind_of_image_becomes_rgb(picture, format, colour):
    assert converted(picture, format=format)[:, 0, 0] == pytest.approx(colour, abs=1)


def test_an_image_is_turned_as_its_exif_says():
    upright = toy.picture(1)
    exif = Image.Exif()
    exif[0x0112] = 6
    assert np.array_equal(converted(upright.transpose(Image.Transpose.ROTATE_90), exif=exif), converted(upright))


def test_resizing_cropping_and_normalising():
    picture = toy.picture(3, size=(30, 20))
    options = {"resize": [10], "crop": [8], "mean": [0.1, 0.2, 0.3], "std": [2.0], "color": "BGR", "layout": "HWC"}
    pixels = np.asarray(picture.resize((10, 15), Image.Resampling.BICUBIC))[3:11, 1:9, ::-1]
    assert converted(picture, options) == pytest.approx((pixels / 255 - [0.1, 0.2, 0.3]) / 2, abs=1e-6)


def test_a_database_of_format_1_still_opens():
    database = Database(FIXTURES / "lmdb-v1")
    samples = list(database.samples())
    assert [(sample.name, sample.label) for sample in samples] == [("red.png", 4), ("blue.png", 1)]
    assert samples[0].feeds[0][""].tolist() == [[[1.0, 1.0]], [[0.0, 0.0]], [[0.0, 0.0]]]
    assert len(set(database.digests())) == 2


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"a/1.png": None, "b/1.png": None, "classes.txt": "a\nb\nb\n"},
            "classes 1 and 2 both name the class 'b'",
        ),
        ({"a/1.png": None, "b/1.png": None, "classes.txt": "a x\nb\na y\n"}, "classes 0 and 2 both name"),
        ({"a/1.png": None, "b/1.heic": "unreadable"}, "b/1.heic: this is not an image"),
        ({"images/1.png": None, "val/1.png": None, "val.txt": "1.png 0\n"}, "its images are both in"),
        (
            {"one": None, "two": None, "val.txt": "one O\ntwo 1\n"},
            "val.txt:2: expected an image's name and its class name, as on line 1",
        ),
    ],
)
def test_no_label_is_guessed_and_no_sample_is_dropped(zoo, files, message):
    toy.add_case(zoo, input=toy.INPUT)
    toy.picture(0).save(picture := io.BytesIO(), "PNG")
    for name, content in files.items():
        zoo.write(f"images/{name}", content or picture.getvalue())
    assert message in zoo.error("lmdb")


@pytest.mark.parametrize(
    "options",
    [
        {"mean": [0.1, 0.5, 0.9], "std": [0.2, 0.3, 0.4], "color": "BGR"},
        {"mean": [1, 50, 90], "scale": 1, "layout": "HWC", "crop": 3},
        {"color": "grey", "preprocess": "Image"},
    ],
)
def test_a_database_of_pixels_gives_the_same_tensors_in_less_room(zoo, options):
    toy.save_images(zoo.root / "images", count=3)
    for store in ("floats", "pixels"):
        toy.add_case(zoo, store, input={"preprocess": "image", "source": "../images", "store": store, **options})
    zoo.run("lmdb", "--full")
    floats, pixels = sorted(databases(zoo), key=lambda database: database.info["version"])
    assert (floats.info["version"], pixels.info["version"]) == (1, 2)
    for a, b in zip(floats.samples(), pixels.samples(), strict=True):
        assert type(a.feeds[0]) is type(b.feeds[0])
        np.testing.assert_array_equal(a.feeds[0][""], b.feeds[0][""], strict=True)
    with reading(pixels.folder) as transaction:
        assert len(transaction.get(b"0000000000__0.png")) < next(floats.samples()).feeds[0][""].size + 20
