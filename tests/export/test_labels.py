"""Label files, as people keep them."""

import json

import numpy as np
import pytest

from edge_tta import EdgeTTAError
from edge_tta.export.read.labels import fit_labels, read_labels
from edge_tta.formats.text import MAX_BYTES

NAMES = ["tench, Tinca tinca", "café", "piñata"]
IDS = [f"n0144076{index}" for index in range(3)]


def lines(pattern, order=(2, 0, 1), header=""):
    rows = (pattern.format(i=i, n=i + 1, name=NAMES[i], id=IDS[i]) + "\n" for i in order)
    return header + "".join(rows)


def read(tmp_path, name, data):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_labels(tmp_path / name)


FILES = {
    "plain.txt": "\n".join(NAMES),
    "notepad.txt": ("\r\n".join(NAMES) + "\r\n\r\n").encode("utf-8-sig"),
    "powershell.txt": "\r\n".join(NAMES).encode("utf-16"),
    "pasted.txt": "\n".join(NAMES).replace(" ", "\N{NO-BREAK SPACE}"),
    "ansi.txt": "\r\n".join(NAMES).encode("cp1252"),
    "synset.txt": lines("{id} {name}", range(3)),
    "numbered.txt": lines("{i} {name}"),
    "from_one.txt": lines("{n}. {name}"),
    "number_last.txt": lines("{name}\t{i}"),
    "quoted.txt": lines('"{name}",', range(3)),
    "data.yaml": lines("  {i}: {name}", header="names:\n"),
    "list.yaml": lines("  - {name}", range(3), header="names:\n"),
    "dataset.yaml": f"# parts\npath: ../parts\nnc: 3\nnames: {NAMES}  # in order\n",
    "metadata.YML": lines("  {i}: {name}", header="imgsz:\n- 8\n- 8\nnames:\n") + "batch: 1",
    "yaml_as.txt": f"nc: 3\nnames: {NAMES}",
    "tabs.yaml": lines("\t{i}:\xa0{name}", header="names:\n"),
    "lines.yaml": "\n".join(NAMES),
    "printed_dict.txt": repr(dict(enumerate(NAMES))),
    "table.txt": lines("{i}\t{name}", header="index\tname\n"),
    "list.json": json.dumps(NAMES, indent=1),
    "list_as.txt": json.dumps(NAMES),
    "by_name.json": json.dumps({NAMES[i]: i for i in (2, 0, 1)}),
    "map.JSON": json.dumps({i: NAMES[i] for i in (2, 0, 1)}),
    "by_wordnet.json": json.dumps({IDS[i]: NAMES[i] for i in (2, 0, 1)}),
    "keras.json": json.dumps({i: [IDS[i], NAMES[i]] for i in (2, 0, 1)}),
    "config.json": json.dumps({"model_type": "vit", "id2label": dict(enumerate(NAMES))}),
    "records.json": json.dumps([{"id": i, "name": NAMES[i]} for i in (2, 0, 1)]),
    "header.csv": lines('{i},"{name}"', header="index,name\n"),
    "bare.csv": lines('"{name}",{i}'),
    "pandas.csv": lines('{i},"{name}"', header=",0\n"),
    "excel.csv": lines("{i};{name};;", header="Our classes;;;\n;;;\nClass ID;Class Name;;\n"),
    "wide.csv": lines('{i},/m/{n}x,"{name}",{n}7', header="index,mid,display_name,images\n"),
    "wordnet.csv": lines('{id},"{name}"', range(3)),
    "column.csv": lines('"{name}"', range(3)),
    "row.csv": ",".join(f'"{name}"' for name in NAMES),
    "tabs.tsv": lines("{n}\t{name}"),
}


@pytest.mark.parametrize("name", FILES)
def test_label_files(name, tmp_path):
    assert read(tmp_path, name, FILES[name]) == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ["1 euro", "2 euro"],
        ["20 km/h", "30 km/h"],
        ["class 0", "class 1"],
        ["1", "0"],
        ["[a]", "[b]"],
        ["µ-chip", "Ölfleck", "50 €", "✗", "piñata"],  # and what looks like Windows-1252 is UTF-8
        ["✗", "OK", "²"],
        ["✓", "½ full", "<5mm", "OK"],
    ],
)
def test_what_looks_like_syntax_may_be_a_name(names, tmp_path):
    assert read(tmp_path, "labels.txt", "\n".join(names)) == names


@pytest.mark.parametrize("table", ["index,name\n1,20\n0,50", "label,id\n20,1\n50,0"])
def test_a_headed_column_of_names_may_hold_numbers(table, tmp_path):
    assert read(tmp_path, "labels.csv", table) == ["50", "20"]


def test_the_two_ways_to_settle_a_doubtful_number(tmp_path):
    assert read(tmp_path, "a.txt", '"2 months"\n"1 year"') == ["2 months", "1 year"]
    assert read(tmp_path, "a.txt", "2: months\n1: year") == ["year", "months"]
    assert read(tmp_path, "a.txt", "0 glasses\n1 mask") == ["glasses", "mask"]


def test_yaml_names_stay_as_written(tmp_path):
    names = ["no", "on", "007", "1.10", "null"]
    assert read(tmp_path, "data.yaml", f"names: [{', '.join(names)}]") == names


def test_any_names_survive_csv_and_json(tmp_path):
    random = np.random.default_rng(0)
    for _ in range(100):
        names = ["x" + "".join(random.choice(list('ab,;"é|:1'), 6)) + " y" for _ in range(5)]
        order, delimiter = random.permutation(5).tolist(), random.choice(list(",;\t"))
        quoted = [name.replace('"', '""') for name in names]
        rows = [f"id{delimiter}label", *(f'{i}{delimiter}"{quoted[i]}"' for i in order)]
        assert read(tmp_path, "labels.csv", "\n".join(rows)) == names
        assert read(tmp_path, "labels.json", json.dumps({i: names[i] for i in order})) == names


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("empty.txt", " \n", "is empty"),
        ("cut.json", '["cat", "d', "is not JSON"),
        ("cut.yaml", "names: [cat, d", "is not YAML at line 1"),
        ("blank.yaml", "names:\n  0: cat\n  1: #2 bin", "no name for class 1"),
        ("nameless.yaml", "nc: 2\npath: parts", "list of names"),
        ("ages.txt", "3 months\n1 year\n2 decades", "'3 months', whose number may be an index"),
        ("rising.txt", "1 day\n2 weeks\n3 months", "may be an index"),
        ("from_none.txt", "2 dents\n0 flaws\n1 crack", "may be an index"),
        ("german.txt", "2 Wochen\n1 Tag", "may be an index"),
        ("times.txt", "2:30 pm\n1:15 am", "may be an index"),
        ("gap.json", '{"0": "cat", "2": "dog"}', "without a gap"),
        ("gap.csv", "index,name\n0,cat\n2,dog", "without a gap"),
        ("twice.csv", "index,name\n0,cat\n0,dog", "without a gap"),
        ("blank.csv", "index,name\n0,cat\n1,", "a name in every row"),
        ("unquoted.csv", "index,name\n0,tench, Tinca\n1,dog", "quotes around"),
        ("count.csv", "name,count\ncat,2\ndog,1", "would reorder"),
        ("header.csv", "index,name", "no rows"),
        ("indices.csv", "index\n0\n1", "no names"),
        ("two.csv", "cat,Katze\ndog,Hund", "no one column"),
        ("binary.txt", bytes(range(256)), "not UTF-8"),
    ],
)
def test_an_unclear_file_is_refused(name, data, message, tmp_path):
    with pytest.raises(EdgeTTAError, match=message):
        read(tmp_path, name, data)


def test_a_huge_file_is_refused(tmp_path):
    with (tmp_path / "labels.txt").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(EdgeTTAError, match="over 16 MB"):
        read_labels(tmp_path / "labels.txt")


def test_labels_from_python():
    assert read_labels({1: "b", 0: "a"}) == read_labels({"b": 1, "a": 0}) == ["a", "b"]
    for unordered in ({"a", "b"}, {0: "a", 2: "b"}, {"a": 0, "b": 0}, 3, [["a"], ["b"]]):
        with pytest.raises(EdgeTTAError, match="in the model's order"):
            read_labels(unordered)


def test_a_background_class_or_heading_that_only_one_side_has():
    for extra in ("background", "__background__", "???", "dummy", "Class name"):
        assert fit_labels([extra, "cat", "dog"], 2) == ("cat", "dog")
        assert fit_labels([extra, "cat", "dog"], 3) == (extra, "cat", "dog")
    assert fit_labels(["cat", "dog", "Background"], 2) == ("cat", "dog")
    assert fit_labels(["tench"] * 1000, 1001)[:2] == ("background", "tench")
    for names, classes, first in [(["ant", "cat", "dog"], 2, "'dog'"), (["cat"], 3, "class 1")]:
        message = f"{len(names)} labels, but the model has {classes} classes: {first} is the first"
        with pytest.raises(EdgeTTAError, match=message):
            fit_labels(names, classes)
