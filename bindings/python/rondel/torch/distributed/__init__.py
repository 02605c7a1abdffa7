"""Importing this registers the backend "rondel" with torch.distributed.

From torch 2.5 on, `import torch` has done so already.
"""

import torch.distributed

from _rondel_hooks import c10d

if not torch.distributed.is_available():
    raise ImportError("this build of torch has no torch.distributed: use rondel.torch")
c10d.install()

__all__: list[str] = []
