"""Keep each of Ray's processes from asking the clouds' metadata addresses.

Ray asks them even with usage statistics off.
"""

import sys
from importlib.machinery import PathFinder

STUBS = {
    "ray._common.usage.usage_lib": ("get_cloud_from_metadata_requests", lambda: "unknown"),
    "ray._private.accelerators.tpu": ("_get_tpu_metadata", lambda key: None),
}


class StubAfterImport:
    def find_spec(self, name, path, target=None):
        if name not in STUBS or not (spec := PathFinder.find_spec(name, path)):
            return None
        execute, (function, stub) = spec.loader.exec_module, STUBS[name]

        def execute_and_stub(module):
            execute(module)
            assert hasattr(module, function), f"this Ray has no {name}.{function} to replace"
            setattr(module, function, stub)

        spec.loader.exec_module = execute_and_stub
        return spec


sys.meta_path.insert(0, StubAfterImport())
