"""Tables as plain text, Markdown, LaTeX, HTML or CSV. Users' text stays text in each."""

import csv
import html
import io
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from ctprep.support.text import one_line

FORMULA_START = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
# White space, and the invisible characters that come with pasted text.
BLANKS = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\ufeff\u200b"


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    spans: Sequence[str] = ()  # a heading above each column; equal neighbours share one
    text_columns: int = 1  # the first columns align left, the rest right
    note: str = ""

    def render(self, style: str) -> str:
        return {"table": _plain, "markdown": _markdown, "latex": _latex, "html": _html}[style](self)

    def span_runs(self) -> list[tuple[str, int]]:
        return [(name, len(list(run))) for name, run in groupby(self.spans)]


def _plain(table: Table) -> str:
    lines = [[one_line(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    above, start = [], 0
    for name, count in table.span_runs():
        room = sum(widths[start : start + count]) + 2 * (count - 1)
        widths[start] += max(0, len(name) - room)
        above.append(name.center(room))
        start += count
    header, *rows = [
        "  ".join(
            cell.ljust(width) if i < table.text_columns else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(line, widths, strict=True))
        )
        for line in lines
    ]
    parts = [table.title, "  ".join(above), header, "-" * len(header), *rows, table.note]
    return "\n".join(part.rstrip() for part in parts if part)


def _indented(text: str, indent: str) -> str:
    return indent + text.lstrip() if text.startswith(" ") else text


def _markdown(table: Table) -> str:
    def escape(text: str) -> str:
        text = one_line(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        return _indented(re.sub(r"([\\`*_|\[\]~$])", r"\\\1", text), "&emsp;")

    spans = table.spans or [""] * len(table.header)
    header = [f"{span} {name}".strip() for span, name in zip(spans, table.header, strict=True)]
    rule = [":--" if i < table.text_columns else "--:" for i in range(len(header))]
    rows = [[*map(escape, header)], rule, *([*map(escape, row)] for row in table.rows)]
    body = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join(filter(None, [f"**{escape(table.title)}**", body, escape(table.note)]))


_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
    | {"Δ": r"$\Delta$", "×": r"$\times$", "±": r"$\pm$", "✓": r"$\surd$", "–": "--"}
)


def _latex(table: Table) -> str:
    def escape(text: str) -> str:
        return _indented(one_line(text).translate(_LATEX), r"\quad ")

    def line(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    columns = "l" * table.text_columns + "r" * (len(table.header) - table.text_columns)
    spans = [rf"\multicolumn{{{n}}}{{c}}{{{escape(name)}}}" for name, n in table.span_runs()]
    lines = [
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{escape(f'{table.title}. {table.note}'.strip())}}}",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\hline",
        *([line(spans)] if spans else []),
        line(map(escape, table.header)),
        r"\hline",
        *(line(map(escape, row)) for row in table.rows),
        r"\hline",
        r"\end{tabular}",
        r"\end{table*}",
    ]
    return "\n".join(lines)


def _html(table: Table) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        starts = [f'<{tag} class="text">'] * table.text_columns + [f"<{tag}>"] * len(table.header)
        inner = (
            f"{start}{html.escape(cell)}</{tag}>"
            for start, cell in zip(starts, cells, strict=False)
        )
        return f"<tr>{''.join(inner)}</tr>"

    spans = "".join(f'<th colspan="{n}">{html.escape(name)}</th>' for name, n in table.span_runs())
    return (
        f'<div class="scroll"><table><caption>{html.escape(table.title)}</caption>'
        f"<thead><tr>{spans}</tr>{row('th', table.header)}</thead>"
        f"<tbody>{''.join(row('td', cells) for cells in table.rows)}</tbody></table></div>"
    )


def to_csv(rows: Iterable[Iterable[object]]) -> str:
    """A cell that a spreadsheet would run as a formula gets an apostrophe in front."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if _is_formula(cell) else cell for cell in row] for row in rows
    )
    return text.getvalue()


def path_cell(path: str) -> str:
    """An id or a path for a table that ctprep reads again, and so trims of `BLANKS`."""
    return path if path == path.strip(BLANKS) else os.path.join(".", path, "")


def from_csv_cell(cell: str) -> str:
    """Take off the apostrophe that `to_csv` added."""
    return cell[1:] if cell.startswith("'") and _is_formula(cell[1:]) else cell


def _is_formula(cell: object) -> bool:
    return isinstance(cell, str) and bool(FORMULA_START.match(cell)) and not NUMBER.fullmatch(cell)
