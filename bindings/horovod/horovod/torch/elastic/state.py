"""The state of a PyTorch training process, and its handlers."""

from rondel.torch.elastic import *  # noqa: F403
