"""`fit` marks each step in the timeline, once."""

import pytest
from keras_training import compiled, keras, make_data, make_model, own_batches
from pytest_traces import recording, step_counts

import rondel.keras as hvd

pytestmark = pytest.mark.ranks(2)

BATCHES = 6


@pytest.mark.parametrize(
    ("passes", "options"),
    [
        (1, {}),
        (2, {}),
        (None, {}),  # The callback counts, as for a model that reduces its own gradients.
        pytest.param(1, {"jit_compile": True}, marks=pytest.mark.slow),
        pytest.param(1, {"steps_per_execution": 3}, marks=pytest.mark.slow),
    ],
)
def test_fit_marks_each_update(passes, options, shared_path):
    optimizer = keras.optimizers.SGD(0.01)
    if passes:
        optimizer = hvd.DistributedOptimizer(optimizer, backward_passes_per_step=passes)
    else:
        optimizer = hvd.LocalOptimizer(optimizer)
    model = compiled(make_model(0), optimizer, **options)

    def fit():
        callbacks = [hvd.callbacks.BroadcastGlobalVariablesCallback(0)]
        model.fit(own_batches(make_data(BATCHES)), callbacks=callbacks, verbose=0)

    fit()  # This takes the step count over from earlier tests' optimizers.
    with recording(shared_path / "t"):
        fit()
    assert step_counts(shared_path / "t") == [BATCHES // (passes or 1)] * 2
