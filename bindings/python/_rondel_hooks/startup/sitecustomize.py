"""Python runs this as it starts, in each process of `rondel take-over` or `run --take-over`."""

import importlib.machinery
import importlib.util
import os
import sys

FOLDER = os.path.dirname(os.path.abspath(__file__))


def take_over() -> None:
    """Begin the take-over. In a Python that has torch but not Rondel, exit with an error."""
    if sys.version_info >= (3, 11) and importlib.util.find_spec("_rondel_hooks"):
        importlib.import_module("_rondel_hooks.takeover").begin()
    elif importlib.util.find_spec("torch"):
        sys.stderr.write(
            f"rondel: cannot take over {sys.executable}, which has torch but not Rondel: "
            "install Rondel there, or run the Python that has it\n"
        )
        sys.stderr.flush()
        os._exit(1)


def run_hidden_module() -> None:
    """Run the sitecustomize that this one hides, since Python runs only the first on its path."""
    rest = [folder for folder in sys.path if os.path.abspath(folder) != FOLDER]
    spec = importlib.machinery.PathFinder.find_spec(__name__, rest)
    if spec and spec.loader:
        sys.modules[__name__] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


take_over()
run_hidden_module()
