"""One self-contained HTML page of plots and tables. Every piece of text is escaped."""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path

from matplotlib.figure import Figure

from gyrotrack.core.outputs import FolderKind, output_folder

PAGE = "index.html"
DPI = 100
SLIDE_DPI = 180
MAX_STEM = 100  # characters of a plot's file name, well within what file systems allow
_MARK = '<meta name="generator" content="gyrotrack">'
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
img { max-width: 100% } .table { overflow-x: auto } p { overflow-wrap: anywhere }
.gallery { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(22rem, 100%), 1fr)); gap: .75rem }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; margin: 1rem 0 }
th, td { padding: .15rem .6rem; text-align: right; border-bottom: 1px solid #ddd }
"""


class Page:
    """Collects a page's parts in order. Each plot is also saved as a PNG file in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.parts: list[str] = []

    def section(self, heading: str, text: str) -> None:
        self.parts.append(f"<h2>{escape(heading)}</h2>\n<p>{escape(text)}</p>")

    def plot(self, name: str, figure: Figure, dpi: int = DPI) -> None:
        stem = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:MAX_STEM]
        file = self.folder / f"{stem}.png"
        if file.exists():
            file = file.with_stem(f"{stem}-{len(self.parts)}")
        figure.savefig(file, dpi=dpi)
        data = base64.b64encode(file.read_bytes()).decode()
        self.parts.append(f'<img alt="{escape(name)}" src="data:image/png;base64,{data}">')

    def gallery(self, figures: Iterable[tuple[str, Figure | None]]) -> None:
        """Small plots side by side, each fine enough for a slide."""
        self.parts.append('<div class="gallery">')
        for name, figure in figures:
            if figure:
                self.plot(name, figure, SLIDE_DPI)
        self.parts.append("</div>")

    def table(self, rows: Sequence[Mapping[str, object]]) -> None:
        """With a column for each name that any row has."""
        names = list(dict.fromkeys(name for row in rows for name in row))
        lines = [_table_row("th", [name.replace("_", " ") for name in names])]
        lines += [_table_row("td", [row.get(name) for name in names]) for row in rows]
        self.parts.append('<div class="table"><table>\n' + "\n".join(lines) + "\n</table></div>")

    def html(self, title: str) -> str:
        head = [
            "<!doctype html>",
            '<html lang="en">',
            '<meta charset="utf-8">',
            _MARK,
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{escape(title)}</title>",
            f"<style>{_STYLE}</style>",
            f"<h1>{escape(title)}</h1>",
        ]
        return "\n".join([*head, *self.parts, "</html>\n"])


@contextmanager
def report_folder(folder: Path, title: str, overwrite: bool, inputs: Iterable[object] = ()) -> Iterator[Page]:
    """Yield a page to fill; `folder` appears on success. `overwrite` replaces nothing but a report's own files."""
    with output_folder(folder, FolderKind("report", [PAGE], _embedded_files), overwrite, inputs) as draft:
        page = Page(draft)
        yield page
        (draft / PAGE).write_text(page.html(title), "utf-8", "backslashreplace")


def _table_row(tag: str, cells: Sequence[object]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(_cell_text(cell))}</{tag}>" for cell in cells) + "</tr>"


def _cell_text(cell: object) -> str:
    if cell is None:
        return "–"
    return f"{cell:.4g}" if isinstance(cell, float) else str(cell)


def _embedded_files(folder: Path) -> list[Path]:
    """The files of a report that has no record: its page, and the plots whose bytes the page holds."""
    html = (folder / PAGE).read_bytes() if (folder / PAGE).is_file() else b""
    if _MARK.encode() not in html:
        return []
    embedded = set(re.findall(rb'"data:image/png;base64,([^"]*)"', html))
    plots = [file for file in folder.glob("*.png") if file.is_file()]
    return [folder / PAGE, *(file for file in plots if base64.b64encode(file.read_bytes()) in embedded)]
