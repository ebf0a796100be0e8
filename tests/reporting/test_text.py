import io
from html import escape

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from zoo.formatting import format_number, get_formatter, get_percent_formatter
from zoo.reporting.text import escape_latex, escape_markdown, format_csv, format_markdown

render_markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0.005, 0.00512345, 0], "0.00500 0.00512 0"),
        ([2e13, 43.21, -np.inf], "2.00e13 4.32e1 -inf"),
        ([347_440, 99.96, -0.0], "347000 100 0"),
        ([3e-9, 1e-7], "3.00e-9 1.00e-7"),
        ([12.0, -3e-16], "12.0 0"),
        ([1000.1, 1000.4], "1000.1 1000.4"),
    ],
)
def test_a_column_has_three_digits_and_one_notation(values, expected):
    assert " ".join(map(get_formatter(values), values)) == expected


@given(st.floats(-1e300, 1e300, allow_subnormal=False))
def test_a_number_of_any_size_keeps_three_digits(value):
    assert float(format_number(value)) == pytest.approx(value, rel=0.005, abs=0)


def test_a_huge_bound_does_not_change_the_precision_of_other_values():
    assert get_formatter([1, 22.2, 3e21])(22.2) == "2.22e1"


def test_a_small_probability_is_not_zero():
    assert get_percent_formatter([0.0003, 0.5])(0.0003) == "0.0300%"


@given(st.text("ab1 _*~`[]()<>&#!|\\:.,-+=$", min_size=1, max_size=12).filter(str.strip))
@example("~~s~~")
@example("1. first")
@example("- item")
@example("---")
@example("[1, 2]: x")
@example("[1, 2](x)")
@example("a__b__ _c_")
def test_markdown_renders_text_literally(text):
    expected = escape(" ".join(text.split()))
    assert render_markdown(escape_markdown(text)) == f"<p>{expected}</p>\n"
    assert f"<td>{expected}</td>" in render_markdown(format_markdown(pd.DataFrame({"a": [text]})))


def test_markdown_extensions_of_git_hosts_are_escaped():
    assert escape_markdown("$x$ :smile: [^1]") == r"\$x\$ \:smile: \[^1\]"
    assert (
        escape_markdown("-4.10 [-inf, 2.00e3] cvar:0.1 a_b") == "-4.10 [-inf, 2.00e3] cvar:0.1 a_b"
    )


def test_latex_commands_and_spreadsheet_formulas_are_escaped():
    assert escape_latex(r"\input{a_b} 5%") == r"\textbackslash{}input\{a\_b\} 5\%"
    assert escape_latex("a--b\n\n*") == "a-{}-b {*}"
    table = pd.DataFrame({"=a": ["=1+1", "@x", "-y", 'p, "q"'], "b": [-1.0, 2, 3, 4]})
    parsed = pd.read_csv(io.StringIO(format_csv(table)))
    assert parsed.to_dict("list") == {"'=a": ["'=1+1", "'@x", "'-y", 'p, "q"'], "b": [-1, 2, 3, 4]}
