"""Build HTML, and escape every plain string in it."""

from collections.abc import Iterable
from html import escape


class Markup(str):
    """A string that tag() has made, and that needs no further escaping."""


def _join(content: Iterable[str | Iterable[str]]) -> str:
    return "".join(
        part if isinstance(part, Markup) else escape(part) if isinstance(part, str) else _join(part)
        for part in content
    )


def tag(name: str, /, *content: str | Iterable[str], **attributes: str | float) -> Markup:
    """Make an element. In attribute names, `_` becomes `-`, and a last one is dropped."""
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
    )
    closing = "" if name == "meta" else f"</{name}>"
    return Markup(f"<{name}{listed}>{_join(content)}{closing}")
