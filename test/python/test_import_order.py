"""scripts/check_imports.py, which ./dev lint runs, on small trees of modules."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def check(folder, sources):
    for name, source in sources.items():
        path = folder / "bindings/python" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    command = [sys.executable, ROOT / "scripts/check_imports.py"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == bool(done.stderr)
    return done.stderr


def test_imports_that_run_one_way_pass(tmp_path):
    sources = {
        "rondel/__init__.py": "from rondel import a",
        "rondel/a.py": "import os\nfrom rondel import b",
        "rondel/b.py": "",
        "rondel/torch/c.py": "import rondel",
    }
    assert check(tmp_path, sources) == ""


@pytest.mark.parametrize(
    "back",
    [
        "import rondel.a",
        "from rondel import a",
        "from .a import name",
        "def late():\n    from rondel.a import name",
        "if TYPE_CHECKING:\n    from rondel.a import name",
        "importlib.import_module('rondel.a')",
    ],
)
def test_a_cycle_is_refused(tmp_path, back):
    found = check(tmp_path, {"rondel/a.py": "import rondel.b", "rondel/b.py": back})
    assert found == "these modules import each other: rondel.a -> rondel.b -> rondel.a\n"


def test_an_import_against_the_order_is_refused(tmp_path):
    sources = {"rondel/tensorflow/a.py": "import rondel.keras", "rondel/keras/__init__.py": ""}
    assert "a.py:1: rondel.tensorflow may not import rondel.keras" in check(tmp_path, sources)


def test_a_package_outside_the_order_is_refused(tmp_path):
    assert "other.a is not in the order" in check(tmp_path, {"other/a.py": ""})
