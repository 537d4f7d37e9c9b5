"""Makes what students wrote, or what their code displayed, harmless in HTML and in spreadsheets."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from functools import cache
from html import escape

import nh3

from grader.display.style import CSS
from grader.grading.text import printable, well_formed

_TAGS = {
    *("p", "div", "span", "br", "hr", "pre", "code", "b", "i", "u", "s", "em", "strong", "small"),
    *("sub", "sup", "ul", "ol", "li", "blockquote", "details", "summary", "h3", "h4", "h5", "h6"),
    *("table", "thead", "tbody", "tr", "th", "td", "ins", "del", "mark"),
}
_MEDIA = {
    "img": re.compile(r"data:image/(png|jpeg|gif|webp);base64,[A-Za-z0-9+/=]+"),
    "audio": re.compile(r"data:audio/(mpeg|wav|ogg);base64,[A-Za-z0-9+/=]+"),
}
# The cleaner writes every attribute in double quotes, and escapes those within.
_MEDIA_WITHOUT_DATA = re.compile(r'<(img|audio)( (?!src=)[\w-]+="[^"]*")*>(</audio>)?')


def _if_harmless(tag: str, attribute: str, value: str) -> str | None:
    """A picture or a sound stays only if the page itself holds it."""
    if attribute == "src":
        return value if tag in _MEDIA and _MEDIA[tag].fullmatch(value) else None
    return value


# No links, ids or foreign classes: nothing to load, and nothing to pose as the formgrader.
_CLEANER = nh3.Cleaner(
    tags=_TAGS | _MEDIA.keys(),
    attributes={
        "*": {"title", "style"},
        "details": {"open"},
        "td": {"colspan"},
        "th": {"colspan"},
        "img": {"src", "alt"},
        "audio": {"src", "controls"},
    },
    attribute_filter=_if_harmless,
    url_schemes={"data"},
    allowed_classes={tag: set(re.findall(r"\.(bc-[\w-]+)", CSS)) for tag in _TAGS},
    filter_style_properties={"width", "flex", "flex-grow", "display", "vertical-align"},
    link_rel=None,
)
_EMBEDDED_PICTURE = re.compile(
    r"""(?:!\[[^]\n]{0,200}]\(|<img [^>]{0,200}?src=["'])"""
    r"""(data:image/(?:png|jpeg|gif|webp);base64,[A-Za-z0-9+/=]+)(?:\)|["'][^>]{0,200}>)"""
)
_OTHER_PICTURE = re.compile(r"!\[([^]\n]{0,200})]\(([^)\n]{0,200})\)")
MAX_SHOWN = 20_000
_NUMBER = re.compile(r"[-+]?[\d.,]*")


def clean_html(html: str) -> str:
    return _MEDIA_WITHOUT_DATA.sub("", _CLEANER.clean(well_formed(html)))


def markdown_html(text: str) -> str:
    """Markdown as HTML on one line, so that a second Markdown pass leaves it alone.

    A picture is shown if the text holds its data. Any other is named, and never loaded.
    """
    render = _markdown_renderer()
    html = ""
    for number, part in enumerate(_EMBEDDED_PICTURE.split(text)):
        if number % 2:
            html += (
                f'<p><img alt="A picture in the answer" style="max-width:100%" src="{part}"></p>'
            )
        else:
            words = _OTHER_PICTURE.sub(r"(A picture that the notebook doesn't hold: \1 \2)", part)
            html += clean_html(str(render(words[:MAX_SHOWN])))
    return html.replace("\n", "&#10;")


@cache
def _markdown_renderer() -> Callable[[str], object]:
    import mistune

    class WithoutLinks(mistune.HTMLRenderer):
        def link(self, text: str, url: str, title: str | None = None) -> str:
            return text if text == escape(url) else f"{text} ({escape(url)})"

    return mistune.create_markdown(renderer=WithoutLinks(escape=True), plugins=["table"])


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """CSV in which no cell is a formula: one that would be starts with an apostrophe."""
    text = io.StringIO()
    csv.writer(text).writerows(map(inert, map(printable, row)) for row in rows)
    return text.getvalue()


def inert(cell: str) -> str:
    """A cell that no spreadsheet takes for a formula."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(
        cell.strip()
    )
    return f"'{cell}" if is_formula else cell


def as_typed(cell: str) -> str:
    """Undoes `inert`."""
    return cell[1:] if cell.startswith("'") and inert(cell[1:]) == cell else cell
