"""Importing this registers the backend "rondel" with torch.distributed.

From torch 2.5 on, `import torch` has done so already.
"""

import torch.distributed

import _rondel_hooks

if not torch.distributed.is_available():
    raise ImportError("this build of torch has no torch.distributed: use rondel.torch")
_rondel_hooks.register()

__all__: list[str] = []
