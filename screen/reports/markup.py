"""Pieces of HTML. Every text that comes from a user's file goes through `text`."""

import html
import json
from collections.abc import Iterable
from typing import Any

BLUE = "#1f6fb2"
GREY = "#a9b4bf"


def text(given: str | None, longest: int | None = None) -> str:
    """Escaped, and marked where it is cut.

    >>> text("<b>BaTiO3", 6)
    '&lt;b&gt;Ba…'
    """
    return html.escape(shortened(given or "", longest))


def shortened(given: str, longest: int | None) -> str:
    """At most so many characters, of which the last marks a cut."""
    return given if longest is None or len(given) <= longest else given[: longest - 1] + "…"


def counted(count: int, one: str, several: str = "") -> str:
    """A number with its noun.

    >>> counted(1, "row"), counted(1200, "row"), counted(2, "was", "were")
    ('1 row', '1,200 rows', '2 were')
    """
    return f"{count:,} {one if count == 1 else several or one + 's'}"


def figure(title: str, body: str, caption: str, name: str) -> str:
    """`body` and `caption` are HTML, and `name` is the figure's class."""
    return f'<figure class="{name}"><h3>{text(title)}</h3>{body}<figcaption>{caption}</figcaption></figure>'


def section(title: str, figures: Iterable[str], lead: str = "", layout: str = "figures") -> str:
    """Nothing, if there is no figure."""
    body = "".join(figures)
    return f'<section><h2>{title}</h2>{lead}<div class="{layout}">{body}</div></section>' if body else ""


def definitions(meanings: dict[str, str], name: str) -> str:
    """A list of terms, each with plain text."""
    items = (f"<dt>{text(term)}</dt><dd>{text(meaning)}</dd>" for term, meaning in meanings.items())
    return f'<dl id="{name}">{"".join(items)}</dl>'


def script_data(data: Any) -> str:
    """JSON that cannot end the script element around it."""
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
