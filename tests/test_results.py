"""`make results`: the docs' tables are those of benchmarks/results/, and the runner keeps them."""

import argparse
import json
import re
import runpy
import shlex
import subprocess
import sys

import numpy as np
import pytest

import manual
from support import ROOT

sys.path.append(str(ROOT / "benchmarks"))
import results
import varied

ROWS = ["| Shift | Gain |", "| --- | --- |", "| fog | +1 |", "| snow | +2 |"]
PAGE = "Before.\n\n<!-- results: varied{} -->\nstale\n<!-- end of results -->\n\nAfter.\n"


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)
def test_a_pages_tables_are_those_of_their_files(page):
    text = page.read_text(encoding="utf-8")
    assert text == results.filled(text), "Run `make fill-results`."
    assert text.count("<!-- results") == len(results.MARKED.findall(text))


def test_each_table_stands_once_and_each_file_is_a_table():
    texts = (page.read_text(encoding="utf-8") for page in manual.PAGES)
    whole = [m["name"] for text in texts for m in results.MARKED.finditer(text) if not m["rows"]]
    assert sorted(whole) == sorted(results.TABLES)
    assert {file.stem for file in results.RESULTS.glob("*.json")} <= set(results.TABLES)


class Parsed(Exception):
    pass


@pytest.mark.parametrize("name", [n for n, t in results.TABLES.items() if not t.needs_gpu])
def test_a_tables_command_parses(name, monkeypatch):
    script, *arguments = shlex.split(results.TABLES[name].command)

    def stop(parser):
        assert not parser.parse_known_args(arguments)[1], "unknown arguments"
        raise Parsed

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", stop)
    with pytest.raises(Parsed):
        runpy.run_path(str(ROOT / "benchmarks" / script), run_name="__main__")


@pytest.fixture
def measure(tmp_path, monkeypatch):
    """Runs a script in place of the table `varied`."""
    monkeypatch.setattr(results, "commit", lambda: "abc1234")
    (tmp_path / "benchmarks").mkdir()
    monkeypatch.setattr(results, "ROOT", tmp_path)

    def measure(script):
        (tmp_path / "benchmarks" / "made.py").write_text(script)
        table = results.Table("made.py DATA --name NAME", "Made up.", "Nothing.")
        places = {"DATA": str(tmp_path / "my NAME"), "NAME": "v1"}
        results.measure("varied", table, places, tmp_path)

    return measure


def test_a_measured_table_fills_its_places_and_holds_no_path(measure, tmp_path):
    assert results.NOT_MEASURED in results.filled(PAGE.format(""), tmp_path)
    given = [str(tmp_path / "my NAME"), "--name", "v1"]
    measure(f"import sys; assert sys.argv[1:] == {given}; print('A note', *{ROWS}, sep='\\n')")

    text = (tmp_path / "varied.json").read_text()
    assert json.loads(text)["table"] == ROWS and str(tmp_path) not in text
    whole = results.filled(PAGE.format(""), tmp_path)
    assert re.fullmatch(r"Before\.\n\n.*\n(\|.*\n){4}\nAt abc1234; .*\n\n.*\n\nAfter\.\n", whole)
    assert results.filled(whole.replace("+2", "+3"), tmp_path) == whole

    narrow = results.filled(PAGE.format(" columns: 1"), tmp_path)
    assert re.search(r"-->\n(\|[^|]*\|\n){4}\nAt abc1234; ", narrow)

    some = results.filled(PAGE.format(" columns: 1 rows: snow"), tmp_path)
    assert re.findall(r"^\|.*", some, re.MULTILINE) == ["| Shift |", "| --- |", "| snow |"]
    with pytest.raises(ValueError, match="No row"):
        results.filled(PAGE.format(" columns: 1 rows: rain"), tmp_path)


@pytest.mark.parametrize(
    "script",
    [
        f"print(*{ROWS}, sep='\\n'); raise SystemExit(1)",
        f"print(*{ROWS}, '', *{ROWS}, sep='\\n')",
        f"print(*{ROWS[:2]}, sep='\\n')",
    ],
    ids=["fails", "two tables", "no rows"],
)
def test_a_run_that_goes_wrong_leaves_the_earlier_file(script, measure, tmp_path):
    (tmp_path / "varied.json").write_text("earlier")
    with pytest.raises((ValueError, subprocess.CalledProcessError)):
        measure(script)
    assert (tmp_path / "varied.json").read_text() == "earlier"


def test_a_run_skips_what_is_measured_and_outlives_a_failure(tmp_path, monkeypatch):
    tried = []

    def measure(name, *_):
        tried.append(name)
        if name == "cost":
            raise ValueError

    monkeypatch.setattr(results, "measure", measure)
    monkeypatch.setattr(results, "RESULTS", tmp_path)
    (tmp_path / "varied.json").touch()
    names = ["varied", "cost", "methods"]
    assert results.measure_all(names, tmp_path, tmp_path, force=False) == ["cost"]
    assert tried == names[1:]
    results.measure_all(names, tmp_path, tmp_path, force=True)
    assert tried[2:] == names


def test_streams_are_kept_apart_for_each_version_of_the_source(tmp_path):
    (tmp_path / "a.py").write_text("limit = 1")
    first = results.source_digest([tmp_path])
    (tmp_path / "a.pyc").write_text("cached")
    assert results.source_digest([tmp_path]) == first
    (tmp_path / "a.py").write_text("limit = 2")
    assert results.source_digest([tmp_path]) != first


def test_a_photograph_counts_once_in_a_gains_interval():
    labels, frozen, answers = np.random.default_rng(0).integers(2, size=(3, 200))
    record = {"photographs": np.arange(200), "labels": labels, "frozen": frozen, "answers": answers}
    change = 100 * ((answers == labels) * 1.0 - (frozen == labels))
    expected = 100 * np.mean(frozen == labels), change.mean(), 1.96 * change.std() / 200**0.5
    assert varied.gain([record]) == pytest.approx(expected)
    assert varied.gain([record] * 20) == pytest.approx(expected)
    recall = np.mean([change[labels == each].mean() for each in (0, 1)])
    assert varied.gain([record], by_class=True)[1] == pytest.approx(recall)
