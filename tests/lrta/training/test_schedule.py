import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lrta.training.schedule import build_epoch_batches, compute_learning_rate_factor, get_steps_per_epoch


@given(st.lists(st.integers(1, 200), min_size=1, max_size=300), st.integers(1, 20))
def test_epoch_batches_have_fixed_step_count_and_no_duplicate_rows(lengths, batch_size):
    batches = build_epoch_batches(lengths, batch_size, seed=1, epoch=0)
    rows = [row for batch in batches for row in batch]
    assert len(batches) == get_steps_per_epoch(len(lengths), batch_size)
    assert len(set(rows)) == len(rows) > len(lengths) - batch_size


def test_epoch_batches_have_little_padding_and_differ_by_epoch():
    lengths = np.random.default_rng(0).integers(20, 160, 2048)
    batches = build_epoch_batches(lengths, 16, seed=1, epoch=0)
    assert sum(16 * lengths[batch].max() for batch in batches) < 1.1 * lengths.sum()
    assert (
        batches
        == build_epoch_batches(lengths, 16, seed=1, epoch=0)
        != build_epoch_batches(lengths, 16, seed=1, epoch=1)
    )


def test_learning_rate_factor_warms_up_then_decays():
    factors = [compute_learning_rate_factor(step, 100, warmup=0.1) for step in range(100)]
    assert (factors[0], factors[9], factors[-1]) == (0.1, 1, 1 / 90)
