"""Training that goes on when workers are lost or added, with Horovod's names."""

from rondel.elastic._commits import HostsUpdatedInterrupt
from rondel.elastic._run import run
from rondel.elastic._state import ObjectState, State

__all__ = ["HostsUpdatedInterrupt", "ObjectState", "State", "run"]
