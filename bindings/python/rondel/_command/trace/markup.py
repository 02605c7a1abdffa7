"""HTML in which a plain string is always text."""

from collections.abc import Iterable
from html import escape


class Markup(str):
    """Made by tag() alone, so it needs no escaping."""


def _join(content: Iterable[str | Iterable[str]]) -> str:
    return "".join(
        part if isinstance(part, Markup) else escape(part) if isinstance(part, str) else _join(part)
        for part in content
    )


def tag(name: str, /, *content: str | Iterable[str], **attributes: str | float) -> Markup:
    """An attribute's underscores become hyphens, and a last one is dropped, as in `class_`."""
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
    )
    closing = "" if name == "meta" else f"</{name}>"
    return Markup(f"<{name}{listed}>{_join(content)}{closing}")
