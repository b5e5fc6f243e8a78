"""Tests of reading CSV tables of labels as people save them, and of refusing ambiguous ones."""

import pytest

from xaidiff import InputError
from xaidiff.data.labels_csv import read_labels

NAMES = ["a.jpg", "sub/b.jpg", "é.png"]
CLEAN = "file,hat,smile\na.jpg,1,0\nsub/b.jpg,0,1\né.png,1,1\n"
EXPECTED = {"a.jpg": (0,), "sub/b.jpg": (1,), "é.png": (0, 1)}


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
        CLEAN.replace("\n", "\r").encode("cp1252"),
        CLEAN.replace("file", '"file"').encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16-be").join([b"\xfe\xff", b""]),
        "\x1b[1m" + CLEAN + "\x1a",
        b"\x81 title\n" + CLEAN.encode("cp1252"),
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
    assert [table.labels[table.values[name][0]] for name in NAMES] == list(classes)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("1,0", "1,maybe"), "line 2: smile is 'maybe'"),
        (CLEAN.replace("0,1", ",1"), "line 3: hat is ''"),
        (CLEAN.replace("a.jpg", "gone.jpg"), "line 2: 'gone.jpg' is not an image"),
        (CLEAN + "a.jpg,0,0\n", "line 5: a.jpg is listed before"),
        (CLEAN.partition("\n")[2], "needs a header row"),
        ("file,kind\na.jpg,Cat\nb.jpg,cat\n", "also spelled"),
        (CLEAN.replace("\n", "\n,-,years\n", 1), "line 2: this names no image"),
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


NUMBERED = [f"{number}.png" for number in range(6)]
ORDER = (3, 0, 5, 1, 4, 2)


def numbered(tmp_path, header, row):
    """`row` sees the row's number as i, and its file's as k."""
    rows = (row.format(i=i, k=k, odd=k % 2, next=(k + 1) % 6) for i, k in enumerate(ORDER))
    (tmp_path / "t.csv").write_text("\n".join([header, *rows]))
    return read_labels(tmp_path / "t.csv", NUMBERED)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (",file,odd", "{i},{k}.png,{odd}"),
        (",file,odd", "{next},{k}.png,{odd}"),
        ("id,picture,odd", "{i},{k}.png,{odd}"),
        ("id,filename,odd", "{next},{k},{odd}"),
        ("Unnamed: 0,id,odd", "{i},{k},{odd}"),
        ("odd,id", "{odd},{k}"),
        ("id,file,odd", "{k},{k}.png,{odd}"),
    ],
)
def test_an_index_or_id_is_not_taken_for_the_file_names(tmp_path, header, row):
    table = numbered(tmp_path, header, row)
    assert table.labels == ("odd",)
    assert table.values == {f"{k}.png": (0,) * (k % 2) for k in ORDER}


def test_numbered_classes_are_not_taken_for_the_file_names(tmp_path):
    table = numbered(tmp_path, "label,id", "{next},{k}")
    assert table.labels[table.values["2.png"][0]] == "3"


@pytest.mark.parametrize(
    ("header", "row", "cause"),
    [
        ("id,scan,odd", "{i},{k},{odd}", "'id' and 'scan' could each name the images. Call"),
        (",scan,odd", "{i},other{k}.png,{odd}", "line 2: 'other3.png' is not an image"),
    ],
)
def test_a_doubtful_file_column_is_refused(tmp_path, header, row, cause):
    with pytest.raises(InputError, match=cause):
        numbered(tmp_path, header, row)


@pytest.mark.parametrize("cells", ["F M F", "M F F", "N S N", "F N F", "-1 0 1", "-1 2 1"])
def test_classes_that_look_like_yes_or_no_stay_apart(tmp_path, cells):
    table = read(tmp_path, "file,kind\n" + "".join(map("{},{}\n".format, NAMES, cells.split())))
    assert not table.multilabel
    assert [table.labels[table.values[name][0]] for name in NAMES] == cells.split()


def test_beside_yes_or_no_columns_letters_are_set_aside_and_three_values_refused(tmp_path):
    table = read(tmp_path, "file,hat,sex\na.jpg,T,F\nb.jpg,F,F\né.png,T,M\n")
    assert (table.labels, table.ignored) == (("hat",), ("sex",))
    with pytest.raises(InputError, match="pose has both -1 and 0"):
        read(tmp_path, "file,hat,pose\na.jpg,1,-1\nb.jpg,0,0\né.png,1,1\n")


def table_of(tmp_path, header, *cells):
    return read(tmp_path, f"file,{header}\n" + "".join(map("{},{}\n".format, NAMES, cells)))


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (("cat", "dog", "NA"), "line 4: label is empty or missing"),
        (("cat", "#N/A", "dog"), "line 3: label is empty or missing"),
        (("big cat", "big\xa0cat", "dog"), "line 3: .* is also spelled 'big cat'"),
        (("cat", "dog", "cat."), "line 4: 'cat.' is also spelled 'cat'"),
        (("cat", "dog", "\uff43at"), "is also spelled 'cat'"),
        (("", "", ""), "line 2: label is empty"),
        (("0", "1", "0.0"), "line 4: '0.0' is also spelled '0'"),
    ],
)
def test_a_missing_or_respelled_class_is_no_class_of_its_own(tmp_path, cells, cause):
    with pytest.raises(InputError, match=cause):
        table_of(tmp_path, "label", *cells)


@pytest.mark.parametrize(
    ("header", "cells", "labels"),
    [
        ("tissue", ("N", "T", "N"), ("N", "T")),
        ("labels,is_valid", ("cat,False", "dog,False", "cat,True"), ("cat", "dog")),
        ("breed,is_test", ("cat,0", "dog,0", "cat,1"), ("cat", "dog")),
    ],
)
def test_classes_are_not_passed_over_for_a_yes_or_no(tmp_path, header, cells, labels):
    assert table_of(tmp_path, header, *cells).labels == labels


@pytest.mark.parametrize(
    "cell", ["cat|dog", "cat; fox", '"cat,dog"', "cat dog", "3 17", "\"['a', 'b']\""]
)
def test_a_cell_with_several_labels_is_refused(tmp_path, cell):
    with pytest.raises(InputError, match=r"line 4: .* holds several labels"):
        table_of(tmp_path, "label", "cat", "dog", cell)


def test_one_name_may_hold_a_space_or_a_comma(tmp_path):
    table = table_of(tmp_path, "label", "dog", "hot dog", '"tench, Tinca tinca"')
    assert table.labels == ("dog", "hot dog", "tench, Tinca tinca")


def with_groups(tmp_path, content, *groups, expected=("cat", "dog", "hat")):
    (tmp_path / "labels.csv").write_text(content, "utf-8")
    return read_labels(tmp_path / "labels.csv", NAMES, groups=groups, expected=expected)


@pytest.mark.parametrize(
    ("header", "cells", "labels", "ignored"),
    [
        ("kind,Male", ("cat,1", "dog,0", "cat,1"), ("cat", "dog"), ()),
        ("hat,Male", ("1,1", "-1,-1", "1,0"), ("hat",), ()),
        ("age,site,Male", ("30,a,1", "41,b,0", "25,a,1"), (), ("age", "site")),
    ],
)
def test_a_column_of_groups_is_not_taken_for_labels(tmp_path, header, cells, labels, ignored):
    content = f"file,{header}\n" + "".join(map("{},{}\n".format, NAMES, cells))
    table = with_groups(tmp_path, content, "male")
    assert (table.labels, table.ignored) == (labels, ignored)
    assert list(table.groups["Male"].values()) == [cell.split(",")[-1] for cell in cells]


def test_a_label_can_be_a_group_too(tmp_path):
    table = with_groups(tmp_path, CLEAN, "hat")
    assert (table.values, list(table.groups["hat"].values())) == (EXPECTED, ["1", "0", "1"])


def test_a_blank_cell_is_in_no_group_but_na_may_be_a_place(tmp_path):
    table = with_groups(tmp_path, "file,region\na.jpg,\nb.jpg,NA\né.png,#N/A\n", "region")
    assert table.groups == {"region": {"sub/b.jpg": "NA"}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("file,sex\na.jpg,F\nb.jpg,f\n", "line 3: 'f' is also spelled 'F'"),
        ("file,sex\na.jpg,F\na.jpg,M\n", "line 3: a.jpg is listed before with another sex"),
        ("file," + ",".join("abcdefghijkl") + ",sexe\na.jpg" + 13 * ",1", "13 columns are: sexe"),
    ],
)
def test_a_doubtful_column_of_groups_is_refused(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        with_groups(tmp_path, content, "sex")


def test_celebas_own_list_has_no_title_for_its_files(tmp_path):
    table = read(tmp_path, "3\nhat smile \na.jpg  1 -1\nb.jpg -1  1\né.png  1  1\n")
    assert (table.labels, table.values) == (("hat", "smile"), EXPECTED)
