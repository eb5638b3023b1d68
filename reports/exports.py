"""A table as CSV, Markdown and LaTeX. In each of them, a user's text stays text."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Collection, Sequence

Row = Sequence[str]
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_MARKUP = re.compile(r"[\\`*|<\[\]$~]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")
_LATEX = {
    **{character: "\\" + character for character in "_#%&${}"},
    **{character: "{" + character + "}" for character in "[]*"},  # after \\, these would be read as its arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\texttt{\char18}",
    "−": "$-$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "≈": r"$\approx$",
    "²": "$^2$",
    "³": "$^3$",
    "ℓ": r"$\ell$",
    "λ": r"$\lambda$",
    "ο": "o",
    **{letter: f"$\\{unicodedata.name(letter).split()[-1].lower()}$" for letter in "αβγδεζηθικμνξπρστυφχψω"},
    **{letter: f"$\\{unicodedata.name(letter).split()[-1].title()}$" for letter in "ΓΔΘΞΠΣΦΨΩ"},
}
_MAX_FLOAT_ROWS = 36
_LINE_LENGTH = 75
"""Characters of small print in a line of the `article` class."""


class Numeric(str):
    """A formatted number. It keeps its exact value, and its interval's ends, for the CSV file."""

    values: tuple[float, ...]

    @classmethod
    def create(cls, text: str, *values: float) -> "Numeric":
        cell = cls(text)
        cell.values = values
        return cell


def to_csv(header: Row, rows: Sequence[Row]) -> str:
    """Numbers are written in full, and an interval's ends get columns of their own."""
    widths = [max((len(_get_fields(row[column])) for row in rows), default=1) for column in range(len(header))]
    suffixes, text = ("", ", low", ", high"), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(
        _escape_formula(name + suffix)
        for name, width in zip(header, widths, strict=True)
        for suffix in suffixes[:width]
    )
    for row in rows:
        padded = ([*_get_fields(cell), "", ""][:width] for cell, width in zip(row, widths, strict=True))
        writer.writerow(field for fields in padded for field in fields)
    return text.getvalue()


def _get_fields(cell: str) -> Sequence[object]:
    if isinstance(cell, Numeric):
        return ["" if math.isnan(value) else value for value in cell.values]
    return ["" if cell == "-" else _escape_formula(cell)]


def _escape_formula(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    return "'" + text if text.startswith(FORMULA_STARTS) else text


def to_markdown(header: Row, rows: Sequence[Row], caption: str) -> str:
    def escape(text: str) -> str:
        return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))

    lines = [header, ["---"] * len(header), *rows]
    table = "".join(f"| {' | '.join(map(escape, line))} |\n" for line in lines)
    return f"{table}\n{escape(caption)}\n" if caption else table


def to_latex(header: Row, rows: Sequence[Row], caption: str, name: str, bold: Collection[tuple[int, int]] = ()) -> str:
    """Return floats that need no package. A long table continues in further floats, since one cannot cross a page.

    `bold` holds the row and column index of each best score.
    """
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    if wraps := sum(widths) + 2 * len(widths) > _LINE_LENGTH:
        columns = _format_wrapping_columns(header, rows)
        style = r"\scriptsize\setlength{\tabcolsep}{2pt}\hyphenpenalty=10000\exhyphenpenalty=10000"
    else:
        columns, style = "l" * len(header), r"\small"
    cells = [list(map(_format_latex_cell, row)) for row in rows]
    for row, column in bold:
        cells[row][column] = rf"{{\bfseries\boldmath {cells[row][column]}}}"
    if bold:
        caption += " Bold marks the best score, which need not be detectably better than the others."
    heading, *body = (_format_latex_row(row, wraps) for row in [list(map(escape_latex, header)), *cells])
    lines, row_count = [], _MAX_FLOAT_ROWS // 2 if wraps else _MAX_FLOAT_ROWS
    for start in range(0, max(len(rows), 1), row_count):
        title = rf"\caption{{{escape_latex(caption)}}}\label{{tab:{name}}}" if start == 0 else r"\caption{Continued.}"
        lines += [r"\begin{table}[htbp]", rf"\centering{style}", title, r"\smallskip"]
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\hline", heading, r"\hline", *body[start : start + row_count]]
        lines += [r"\hline", r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def _format_wrapping_columns(header: Row, rows: Sequence[Row]) -> str:
    """Each column's fraction of the line fits its longest word, or most of its longest cell."""
    widths = []
    for name, *cells in zip(header, *rows, strict=True):
        words = " ".join([name, *cells]).split()
        widths.append(2 + max(*map(len, words), *(0.7 * len(cell) for cell in cells), 1))
    return "".join(rf"p{{\dimexpr{width / sum(widths) - 5e-4:.3f}\linewidth-2\tabcolsep}}" for width in widths)


def _format_latex_cell(cell: str) -> str:
    text = escape_latex(cell)
    return re.sub(r"(?<!\w)-(?=\w)", "$-$", text) if isinstance(cell, Numeric) else text


def _format_latex_row(cells: Row, wraps: bool) -> str:
    if wraps:
        return " & ".join(r"\raggedright " + cell for cell in cells) + r" \tabularnewline"
    return " & ".join(cells) + r" \\"


def escape_latex(text: str) -> str:
    escaped = "".join(_LATEX.get(character, character) for character in " ".join(text.split()))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # doubled, these would form a ligature
