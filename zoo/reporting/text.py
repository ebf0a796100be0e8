"""Tables as Markdown, LaTeX and CSV, with the user's text escaped."""

import re
from collections.abc import Sequence

import pandas as pd

# Brackets around two numbers are an interval, and stay readable unless they could open a link.
INTERVAL_PATTERN = r"\[[-\d.e%inf]+, [-\d.e%inf]+\](?![(\[:])"
MARKUP_PATTERN = r"[\\`*|<>&#!$~\[\]]|(?<![^\W_])_|_(?![^\W_])|:(?=[\w+-]+:)"
LIST_OR_RULE_PATTERN = r"^[-+](?=[ -]|$)|^\d+(?=[.)]( |$))."
LATEX_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "-": "-{}",
}


def escape_markdown(text: str) -> str:
    """Return `text` as one line that a Markdown renderer displays literally."""

    def escape_match(match: re.Match[str]) -> str:
        return match[0] if match["interval"] else f"{match[0][:-1]}\\{match[0][-1]}"

    pattern = f"(?P<interval>{INTERVAL_PATTERN})|{MARKUP_PATTERN}|{LIST_OR_RULE_PATTERN}"
    return re.sub(pattern, escape_match, " ".join(text.split()))


def format_markdown(cells: pd.DataFrame, notes: Sequence[str] = ()) -> str:
    header, *body = (
        [escape_markdown(cell) for cell in row]
        for row in [list(cells.columns), *cells.to_numpy().tolist()]
    )
    table = "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *body])
    return f"{table}\n{escape_markdown(' '.join(notes))}\n" if notes else table


def escape_latex(text: str) -> str:
    return re.sub(
        r"[\\~^<>|`*\[\]&%$#_{}]|-(?=-)",
        lambda match: LATEX_ESCAPES.get(match[0], f"\\{match[0]}"),
        " ".join(text.split()),
    )


def format_latex(cells: pd.DataFrame, note: str = "") -> str:
    """Return a `tabular` environment for the booktabs package."""
    header, *body = (
        " & ".join(map(escape_latex, row)) + r" \\"
        for row in [list(cells.columns), *cells.to_numpy().tolist()]
    )
    begin = rf"\begin{{tabular}}{{{'l' * cells.shape[1]}}}"
    footer = [rf"\multicolumn{{{cells.shape[1]}}}{{l}}{{{escape_latex(note)}}} \\"] if note else []
    rows = [r"\toprule", header, r"\midrule", *body, r"\bottomrule", *footer]
    return "\n".join([begin, *rows, r"\end{tabular}", ""])


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+@-]", cell) else cell


def format_csv(table: pd.DataFrame) -> str:
    """Return CSV text, with an apostrophe before any cell that a spreadsheet would evaluate."""
    text_columns = table.select_dtypes(exclude=["number", "bool"])
    escaped = table.assign(
        **{str(name): text_columns[name].map(_escape_formula) for name in text_columns}
    )
    escaped = escaped.rename(columns=_escape_formula)
    return escaped.to_csv(index=False, float_format="%.6g", lineterminator="\n")
