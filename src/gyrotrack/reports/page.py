"""One self-contained HTML page of plots and tables. Every piece of text is escaped."""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path

from matplotlib.figure import Figure

from gyrotrack.core.atomic import atomic, refuse_existing
from gyrotrack.core.errors import GyrotrackError

PAGE, DPI, SLIDE_DPI = "index.html", 100, 180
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
        stem = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:100]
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
        def line(tag: str, cells: Sequence[object]) -> str:
            texts = (
                f"{cell:.4g}" if isinstance(cell, float) else "–" if cell is None else str(cell)
                for cell in cells
            )
            return "<tr>" + "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts) + "</tr>"

        names = list(dict.fromkeys(name for row in rows for name in row))
        lines = [line("th", [name.replace("_", " ") for name in names])]
        lines += [line("td", [row.get(name) for name in names]) for row in rows]
        self.parts.append('<div class="table"><table>\n' + "\n".join(lines) + "\n</table></div>")


@contextmanager
def report_folder(folder: Path, title: str, overwrite: bool) -> Iterator[Page]:
    """Yield a page to fill; `folder` appears on success. `overwrite` replaces nothing but a report."""
    if not overwrite:
        refuse_existing(folder)
    elif folder.exists() and not _is_report(folder):
        raise GyrotrackError(f"{folder}: holds something other than a report; choose another name")
    with atomic(folder, replace_folder=overwrite) as draft:
        draft.mkdir()
        page = Page(draft)
        yield page
        head = f'<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n{_MARK}'
        head += '\n<meta name="viewport" content="width=device-width, initial-scale=1">'
        head += f"\n<title>{escape(title)}</title>"
        body = "\n".join(
            [head, f"<style>{_STYLE}</style>", f"<h1>{escape(title)}</h1>", *page.parts, "</html>\n"]
        )
        (draft / PAGE).write_text(body, "utf-8", "backslashreplace")


def _is_report(folder: Path) -> bool:
    if not folder.is_dir():
        return False
    others = {file.name for file in folder.iterdir() if file.suffix != ".png"}
    return not any(folder.iterdir()) or (others == {PAGE} and _MARK.encode() in (folder / PAGE).read_bytes())
