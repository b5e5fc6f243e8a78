import pytest

from xaidiff import InputError
from xaidiff._data.labels_csv import read_labels

NAMES = ["a.jpg", "sub/b.jpg", "é.png"]
CLEAN = "file,hat,smile\na.jpg,1,0\nsub/b.jpg,0,1\né.png,1,1\n"
EXPECTED = {"a.jpg": [True, False], "sub/b.jpg": [False, True], "é.png": [True, True]}


def read(tmp_path, content):
    path = tmp_path / "labels.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_labels(path, NAMES)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode("cp1252"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n\n,,,,\n"),
        "sep=,\nMy labels\n\n" + CLEAN,
        CLEAN.replace("1", "TRUE").replace("0", "false"),
        CLEAN.replace("0", "-1"),
        CLEAN.replace("1", "\uff11", 1),
        CLEAN.replace("1", "1E+00").replace("hat", "hat\0"),
        CLEAN.replace("sub/b.jpg", "C:\\photos\\sub\\B.JPG").replace("é", "e\u0301"),
        CLEAN.replace(".jpg", "").replace("sub/", ""),
        ",hat,name,smile\n0,1,a.jpg,0\n1,0,b.jpg,1\n2,1,é.png,1\n",
    ],
)
def test_a_table_as_people_save_it(tmp_path, content):
    table = read(tmp_path, content)
    assert (table.labels, table.multilabel, table.values) == (("hat", "smile"), True, EXPECTED)


@pytest.mark.parametrize("classes", [("cat", "dog", "cat"), ("0", "1", "0"), ("0", "1", "2")])
def test_one_column_of_classes(tmp_path, classes):
    table = read(tmp_path, "file,label\n" + "".join(map("{},{}\n".format, NAMES, classes)))
    assert (table.labels, table.multilabel) == (tuple(sorted(set(classes))), False)
    assert [table.labels[table.values[name].index(True)] for name in NAMES] == list(classes)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("1,0", "1,maybe"), "line 2: smile is 'maybe'"),
        (CLEAN.replace("0,1", ",1"), "line 3: hat is ''"),
        (CLEAN.replace("a.jpg", "gone.jpg"), "line 2: 'gone.jpg' is not an image"),
        (CLEAN + "a.jpg,0,0\n", "line 5: a.jpg is listed before"),
        (CLEAN.partition("\n")[2], "needs a header row"),
        ("file,kind\na.jpg,Cat\nb.jpg,cat\n", "also spelled"),
        ("", "no column that names"),
        (b"PK\x03\x04", "Save it as CSV"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_line(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)


def test_other_columns_are_set_aside_by_name(tmp_path):
    table = read(tmp_path, CLEAN.replace("\n", ",checked\n").replace("checked", "Remarks", 1))
    assert (table.values, table.ignored) == (EXPECTED, ("Remarks",))
