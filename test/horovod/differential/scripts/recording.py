"""Run a script's cases on this rank, and write down what each gives.

A case is a function whose name begins with `case_`. Most cases assume 2 ranks.
"""

import faulthandler
import json
import sys
import traceback
from pathlib import Path

import numpy as np


def attempt(function, *args, **kwargs):
    """Give the function's result, or the name of its exception."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        print(f"{type(error).__name__}: {error}"[:600], file=sys.stderr)
        name = type(error).__name__
        return "HorovodInternalError" if name == "RondelError" else name


def plain(value):
    """Convert a value for JSON. A tensor keeps its dtype and shape."""
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(each) for each in value]
    if hasattr(value, "detach"):
        value = value.detach()
    if hasattr(value, "numpy"):
        value = np.asarray(value.numpy())
    if isinstance(value, np.ndarray):
        return {"dtype": str(value.dtype), "shape": value.shape, "values": value.tolist()}
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, (int, float, str, type(None))) else f"a {type(value)}"


def record(names, hvd):
    """Run the cases, and write the results into the folder that the command line names."""
    results = {"library": "rondel" if "rondel" in sys.modules else "horovod"}
    path = Path(sys.argv[1], f"{hvd.rank()}.json")
    for name, case in list(names.items()):
        if name.startswith("case_"):
            faulthandler.dump_traceback_later(240, exit=True)  # This is the limit for a hang.
            try:
                results[name] = plain(case())
            except Exception:
                results[name] = {"crash": traceback.format_exc()}
            path.write_text(json.dumps(results))
    faulthandler.cancel_dump_traceback_later()
