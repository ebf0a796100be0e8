"""The report as one self-contained page, and as Markdown for a git host."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from zoo import files
from zoo.reporting import text


@dataclass(frozen=True)
class Heading:
    """The name, title and description of a study's section."""

    name: str
    title: str
    description: str


def write_page(reports: Path, headings: Sequence[Heading], output_directory: Path) -> None:
    """Write index.html and README.md from the sections stored in the directory `reports`."""
    templates = Environment(
        loader=PackageLoader("zoo.reporting"),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {
        "text": text.escape_markdown,
        "table": lambda table: text.format_markdown(pd.DataFrame(**table)),
        "embedded": lambda path: base64.b64encode((reports / path).read_bytes()).decode(),
    }
    sections = [
        {**vars(heading), **files.read_json(reports / "figures" / heading.name / "index.json")}
        for heading in headings
    ]
    for name in "index.html", "README.md":
        page = templates.get_template(name).render(sections=sections)
        files.write_text(output_directory / name, page)
