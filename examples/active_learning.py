"""Ask for the labels of the rows on which dropout's sub-networks disagree most.

This is active learning by Monte Carlo dropout (Gal, Islam and Ghahramani 2017), on scikit-learn's digits.

python examples/active_learning.py
"""

import numpy as np
from scipy import special, stats
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from thinned import Model, nn, prng

FIRST_LABELS = 20
ROUNDS = 15
LABELS_PER_ROUND = 8
SEEDS = range(5)


def trained(X, y):
    model = Model([nn.Linear(64, 128), nn.ReLU(), nn.Dropout(0.5), nn.Linear(128, 10)])
    model.compile("adam", "cross_entropy", lr=0.01, epochs=100, batch_size=32)
    model.train(X, y, verbose=False)
    return model


def disagreement(model, X, random):
    """The mutual information between each row's class and the sub-network (BALD)."""
    probabilities = special.softmax(model.sample(X, 50), axis=-1)  # (samples, rows, classes)
    total = stats.entropy(probabilities.mean(axis=0), axis=-1)
    return total - stats.entropy(probabilities, axis=-1).mean(axis=0)


def chance(model, X, random):
    return random.random(len(X))


def final_accuracy(score, seed):
    """The test accuracy after all rounds, in each of which the rows of highest score are labelled."""
    X, y = load_digits(return_X_y=True)
    X_pool, X_test, y_pool, y_test = train_test_split(X / 16, y, random_state=seed)
    prng.seed(seed, 1)
    random = np.random.default_rng(seed)
    is_labelled = np.arange(len(X_pool)) < FIRST_LABELS
    for _ in range(ROUNDS):
        model = trained(X_pool[is_labelled], y_pool[is_labelled])
        candidates = np.flatnonzero(~is_labelled)
        ranking = np.argsort(-score(model, X_pool[candidates], random))
        is_labelled[candidates[ranking[:LABELS_PER_ROUND]]] = True
    model = trained(X_pool[is_labelled], y_pool[is_labelled])
    return np.mean(model.predict(X_test).argmax(axis=1) == y_test)


def main():
    print(
        f"The test accuracy with {FIRST_LABELS + ROUNDS * LABELS_PER_ROUND} labels, and its standard error:"
    )
    for score in (disagreement, chance):
        accuracies = [final_accuracy(score, seed) for seed in SEEDS]
        print(f"  chosen by {score.__name__}: {np.mean(accuracies):.1%} ± {stats.sem(accuracies):.1%}")


if __name__ == "__main__":
    main()
