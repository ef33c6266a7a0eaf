"""The examples that need no data of their own do what they say."""

import numpy as np
from examples import active_learning, sparse_variational_dropout


def test_variational_dropout_prunes_most_weights_and_stays_accurate():
    accuracy, kept_share = sparse_variational_dropout.main()
    assert accuracy > 0.9
    assert kept_share < 0.1


def test_labels_chosen_by_disagreement_teach_more_than_random_ones():
    def mean_accuracy(score):
        return np.mean([active_learning.final_accuracy(score, seed) for seed in active_learning.SEEDS])

    assert mean_accuracy(active_learning.disagreement) > mean_accuracy(active_learning.chance)
