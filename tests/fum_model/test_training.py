import copy

import numpy as np
import pytest
import torch

from fum_model.batches import batches
from fum_model.config import FitConfig
from fum_model.training import Course, fit
from tests.fum_model.made_up import catalogue_of, examples_of, model_of

CONFIG = FitConfig(epochs=2, batch=8, checkpoint_steps=3)


def course_of(count):
    rng = np.random.default_rng(0)
    catalogue, examples = catalogue_of(rng), examples_of(rng, count)
    return Course(catalogue, lambda seed: [examples], count, 10**12)


def weights(config=CONFIG, **options):
    model = model_of(dropout=0.2)
    fit(model, course_of(40), config, **options)
    return torch.nn.utils.parameters_to_vector(model.parameters())


def test_a_seed_fixes_the_result():
    assert torch.equal(weights(), weights())
    assert not torch.equal(weights(), weights(CONFIG.model_copy(update={"seed": 1})))


def test_a_resumed_run_ends_like_an_unbroken_one():
    states = []
    unbroken = weights(checkpoint=lambda state: states.append(copy.deepcopy(state)))
    assert len(states) == 3
    assert all(torch.equal(weights(resume=state), unbroken) for state in states)


def test_one_example_with_no_history_trains():
    assert fit(model_of(), course_of(1), CONFIG).clicks == 2


def test_a_loss_that_is_not_finite_fails_the_run():
    with pytest.raises(FloatingPointError, match="the loss is"):
        weights(CONFIG.model_copy(update={"learning_rate": 1e30}))


def test_an_epoch_that_loses_rows_fails_the_run():
    course = course_of(10)
    course.examples = 11
    with pytest.raises(RuntimeError, match="read 10 of 11"):
        fit(model_of(), course, CONFIG)


@pytest.mark.parametrize("together", [1, 8])
def test_batches_hold_each_click_once_and_true_negatives(together):
    course, config = course_of(100), FitConfig(batch=16, clicks_together=together)
    (stored,) = course.read(0)
    stored["number"] = np.arange(100)
    found = list(
        batches([stored], course.catalogue.timeline, 10**12, config, np.random.default_rng(0))
    )
    assert sorted(np.concatenate([batch["number"] for batch in found])) == list(range(100))
    for batch in found:
        for pool, history, as_of in zip(
            batch["pool"], batch["history"], batch["as_of"], strict=True
        ):
            live = np.flatnonzero(course.catalogue.timeline.candidates(as_of, 10**12))
            assert set(pool[1:]) - {-1} <= set(live) - {pool[0], *history}
