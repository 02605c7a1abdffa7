"""Callbacks for `Model.fit`."""

from rondel.keras._broadcast import BroadcastGlobalVariablesCallback
from rondel.keras._learning_rate import LearningRateScheduleCallback, LearningRateWarmupCallback
from rondel.keras._metrics import BestModelCheckpoint, MetricAverageCallback

__all__ = [
    "BestModelCheckpoint",
    "BroadcastGlobalVariablesCallback",
    "LearningRateScheduleCallback",
    "LearningRateWarmupCallback",
    "MetricAverageCallback",
]
