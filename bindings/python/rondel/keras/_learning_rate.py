"""Callbacks that set the learning rate."""

import math
from collections.abc import Callable
from typing import Any

from rondel._basics import rank, size
from rondel._keras_backend import keras
from rondel.tensorflow._keras import compat, session


class LearningRateScheduleCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Set the rate to `initial_lr * multiplier(epoch)`, from `start_epoch` until `end_epoch`.

    A number m stands for `m ** (epoch - start_epoch)`. With `staircase` the rate changes once an
    epoch, and without it on every batch, for which `epoch` has a fraction.

    SGD and RMSprop multiply the rate into their momentum, where the old rate would linger.
    `momentum_correction` rescales that to the new rate.
    """

    def __init__(
        self,
        initial_lr: float,
        multiplier: float | Callable[[float], float],
        start_epoch: float = 0,
        end_epoch: float | None = None,
        staircase: bool = True,
        momentum_correction: bool = True,
        steps_per_epoch: int | None = None,
    ) -> None:
        super().__init__()
        if initial_lr is None:
            raise ValueError("initial_lr must be a number, not None")
        if steps_per_epoch is not None and steps_per_epoch <= 0:
            raise ValueError(f"steps_per_epoch must be positive, not {steps_per_epoch}")
        self.initial_lr = initial_lr
        self.multiplier = (
            multiplier if callable(multiplier) else lambda at: multiplier ** (at - start_epoch)
        )
        self.start_epoch = start_epoch
        self.end_epoch = end_epoch
        self.staircase = staircase
        self.momentum_correction = momentum_correction
        self.steps_per_epoch = steps_per_epoch
        self.current_epoch = 0
        self._supports_tf_logs = True

    def on_train_begin(self, logs: Any = None) -> None:
        self._rate = compat.learning_rate_variable(self.model.optimizer)
        if self._rate is None:
            raise ValueError(
                f"{type(self).__name__} cannot set a learning rate that the optimizer computes "
                "with a schedule of its own: give the optimizer a number"
            )
        self._steps: int = self.steps_per_epoch or (self.params or {}).get("steps") or 0
        if not self.staircase and not self._steps:
            raise ValueError(
                f"{type(self).__name__} needs the length of an epoch: pass steps_per_epoch to it "
                "or to fit"
            )
        self._scale_velocities: Any = None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.current_epoch = epoch
        self._is_first_batch = True

    def on_batch_begin(self, batch: int, logs: Any = None) -> None:
        # The first batch need not be number 0, as training may resume within an epoch.
        first, self._is_first_batch = self._is_first_batch, False
        if not self._is_active(self.current_epoch):
            return
        if not self.staircase:
            self._set_multiplier(self.multiplier(self.current_epoch + batch / self._steps))
        elif first:
            self._set_multiplier(self.multiplier(self.current_epoch))

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if logs is not None:
            logs["lr"] = session.read(self._rate)

    def _is_active(self, epoch: int) -> bool:
        return self.start_epoch <= epoch < (math.inf if self.end_epoch is None else self.end_epoch)

    def _set_multiplier(self, multiplier: float) -> None:
        old = session.read(self._rate)
        session.write(self._rate, self.initial_lr * multiplier)
        new = session.read(self._rate)
        if self.momentum_correction and old not in (0, new):
            self._correct_momentum(new / old)

    def _correct_momentum(self, factor: float) -> None:
        """Scale the momentum variables, since `momentum` itself is a constant once traced."""
        if self._scale_velocities is None:
            velocities = compat.velocities(self.model.optimizer)
            if not velocities:
                return
            self._scale_velocities = session.scaler(velocities)
        self._scale_velocities(factor)


class LearningRateWarmupCallback(LearningRateScheduleCallback):
    """Raise the rate in a line from `initial_lr / size()` to `initial_lr`, batch by batch."""

    def __init__(
        self,
        initial_lr: float,
        warmup_epochs: float = 5,
        momentum_correction: bool = True,
        steps_per_epoch: int | None = None,
        verbose: int = 0,
    ) -> None:
        if warmup_epochs < 0:
            raise ValueError(f"warmup_epochs must not be negative, but is {warmup_epochs}")

        def multiplier(epoch: float) -> float:
            # Progress counts to the end of the batch, so that the last one has the full rate.
            done = min((epoch + 1 / self._steps) / warmup_epochs, 1)
            return float(done + (1 - done) / size())

        super().__init__(
            initial_lr,
            multiplier,
            end_epoch=warmup_epochs,
            staircase=False,
            momentum_correction=momentum_correction,
            steps_per_epoch=steps_per_epoch,
        )
        self.verbose = verbose

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if self._is_active(epoch) and not self._is_active(epoch + 1):
            # Callbacks miss the last batch under steps_per_execution, or if the data ends early.
            self._set_multiplier(1)
            if self.verbose and rank() == 0:
                print(f"\nEpoch {epoch + 1}: warmed up to a learning rate of {self.initial_lr:g}")
        super().on_epoch_end(epoch, logs)
