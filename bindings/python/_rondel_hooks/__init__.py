"""Code that runs in programs which may never use Rondel: as Python starts, or imports torch.

It lies outside the package `rondel`, since importing that loads MPI's library, and can fail.
"""
