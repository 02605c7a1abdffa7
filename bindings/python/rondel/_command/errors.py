"""What the user can mend."""

import argparse


class CommandError(Exception):
    """Its text is shown with no traceback, and the command exits with 2."""


def count(text: str) -> int:
    """An option's type."""
    if not (text.isascii() and text.isdigit() and 0 < int(text) < 2**31):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)
