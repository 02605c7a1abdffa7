"""Read horovodrun's YAML configuration files."""

import argparse
from collections.abc import Iterator
from typing import Any

from horovod.runner._options import SETTINGS, Setting, level
from rondel._command import elastic_options
from rondel._command.cli import CommandError

BY_KEY = {setting.key.lstrip("!"): setting for setting in SETTINGS}
SECTIONS = {key.partition(".")[0] for key in BY_KEY} | {"elastic"}
ELASTIC_KEYS = {f"elastic.{name}": name for name in elastic_options.OPTIONS}
CONTROLLERS = ("mpi", "gloo", "js")
KINDS: dict[object, str] = {
    None: "true or false",
    int: "a whole number",
    str: "text",
    level: "a log level",
}


def load(path: str) -> dict[Any, Any]:
    import yaml  # Ranks import this module too, and do not need YAML.

    try:
        with open(path, "rb") as file:
            document = yaml.safe_load(file)
    except OSError as error:
        raise CommandError(f"cannot read the configuration {path}: {error.strerror}") from None
    except yaml.YAMLError as error:
        raise CommandError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(document, dict | None):
        raise CommandError(f'{path} must hold sections, such as "params:", but has {document!r}')
    return document or {}


def entries(path: str) -> Iterator[tuple[str, object]]:
    """Yield each value with its key, in the form "section.key"."""
    for section, body in load(path).items():
        if isinstance(body, dict):
            yield from ((f"{section}.{key}", value) for key, value in body.items())
        elif section in SECTIONS and body is not None:
            raise CommandError(f'{path}: {section} must hold "key: value" lines, not {body!r}')
        else:
            yield str(section), body


def value_of(setting: Setting, value: object) -> object:
    if setting.read is None:
        if value not in (False, True):
            raise ValueError(value)
        return int(value != setting.key.startswith("!"))
    if isinstance(value, bool | list | dict):
        raise ValueError(value)
    return setting.read(str(value))


def fill_in(options: argparse.Namespace, path: str) -> list[str]:
    """Set the options that no flag has set, and return the keys that are unknown."""
    found: dict[str, object] = {}
    unknown = []
    for key, value in entries(path):
        if value is None:
            continue
        try:
            if key == "controller":
                found[key] = CONTROLLERS[CONTROLLERS.index(str(value).lower())]
            elif key in BY_KEY:
                found[BY_KEY[key].variable] = value_of(BY_KEY[key], value)
            elif name := ELASTIC_KEYS.get(key):
                found[name] = elastic_options.value_of(name, value, f"{path}: {key}")
            else:
                unknown.append(key)
        except (ValueError, OverflowError):
            raise CommandError(f"{path}: {key} is {value!r}, but must be {wanted(key)}") from None
    vars(options).update({name: x for name, x in found.items() if getattr(options, name) is None})
    return unknown


def wanted(key: str) -> str:
    if key == "controller":
        return "mpi, gloo or js"
    return KINDS.get(BY_KEY[key].read, "a number")
