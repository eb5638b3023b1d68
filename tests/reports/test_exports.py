"""Tables as CSV, Markdown and LaTeX."""

import csv
import io
import re
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reports import exports
from reports.blocks import Table, Text, format_estimate, format_number
from reports.statistics.estimates import Estimate
from reports.typesetting import typeset

NAMES = ["my_loss#1", "50%&more", "[a]{b}$c$", "*x~y^z", r"a\b<c>|d", "--flag", "é"]


@pytest.mark.integration
def test_every_table_is_written_in_three_formats_under_a_name_of_its_own(tmp_path):
    tables = [Table(["a"], [[name]], name=name) for name in ("../Up here", "up-here", "", "")]
    typeset("", {"Tables": [Text("words"), *tables]}, tmp_path)
    stems = ("up-here", "up-here-2", "table", "table-2")
    expected = {f"{stem}.{suffix}" for stem in stems for suffix in ("csv", "md", "tex")}
    assert {path.name for path in (tmp_path / "tables").iterdir()} == expected


def test_csv_has_whole_numbers_with_their_ends_apart_and_no_formula():
    rows = [["=1+1", format_estimate(Estimate(-1234.5678, -2000, 3))], ["-x", format_number(2)], ["1 (2 to 3)", "-"]]
    assert list(csv.reader(io.StringIO(exports.to_csv(["name", "score"], rows)))) == [
        ["name", "score", "score, low", "score, high"],
        ["'=1+1", "-1234.5678", "-2000", "3"],
        ["'-x", "2", "", ""],
        ["1 (2 to 3)", "", "", ""],
    ]


def test_markdown_keeps_names_from_becoming_markup():
    table = Table(["name"], [["a|b*c*\n<i>_d_ my_loss &amp;"]], "J* is best.")
    assert (
        table.to_markdown() == "| name |\n| --- |\n" + r"| a\|b\*c\* \<i>\_d\_ my_loss \&amp; |" + "\n\nJ\\* is best.\n"
    )


def test_latex_escapes_what_it_would_read_as_markup():
    text = exports.to_latex(["R² in %"], [["my_loss#1 & 50%"], ["[a]--b"], [format_number(-0.5)]], "a_b", "name")
    for line in (r"R$^2$ in \% \\", r"my\_loss\#1 \& 50\% \\", r"{[}a{]}-{}-b \\", r"$-$0.5 \\"):
        assert line in text.splitlines()
    assert r"\caption{a\_b}" in text


def test_latex_sets_the_best_scores_in_bold_and_the_other_formats_do_not():
    rows = [[name, format_estimate(Estimate(value))] for name, value in {"a": -2, "b": 3, "c": -2.0001}.items()]
    table = Table(["name", "gap"], [*rows, ["d", "-"]]).mark_best([1], sign=-1)
    lines = exports.to_latex(table.header, table.rows, "", "name", table.best_cells).splitlines()
    assert [line for line in lines if "bfseries" in line] == [
        rf"{name} & {{\bfseries\boldmath $-$2}} \\" for name in "ac"
    ]
    assert table.to_markdown() == Table(table.header, table.rows).to_markdown()


@given(st.text("_#%&${}\\~^a "))
def test_no_special_character_reaches_latex_bare(name):
    assert not set(re.sub(r"\\text[a-z]+\{\}|\\[_#%&${}]", "", exports.escape_latex(name))) - set("a ")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles_without_packages_and_shows_names_as_typed(tmp_path, pdf_text):
    signs = '− ± × ≤ ≥ ≈ ² ℓ λ ρ Σ " `'
    rows = [[name, format_number(-1e-9), signs] for name in NAMES] * 8
    (tmp_path / "table.tex").write_text(exports.to_latex(["name", "value", ""], rows, NAMES[1], "t"), encoding="utf-8")
    (tmp_path / "paper.tex").write_text(r"\documentclass{article}\begin{document}\input{table}\end{document}")
    process = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, check=False)
    assert process.returncode == 0, process.stdout[-1000:]
    text = pdf_text(tmp_path / "paper.pdf").replace(" ", "")
    # The default font draws an underscore as a rule, which is no text.
    assert [text.count(name) for name in ("myloss#1", "50%&more", "[a]{b}", r"a\b<c>|d", "--flag")] == [8, 9, 8, 8, 8]
