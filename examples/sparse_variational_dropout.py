"""Learn a dropout rate for each weight, and prune those that are nearly always dropped.

This is sparse variational dropout (Molchanov, Ashukha and Vetrov 2017), on scikit-learn's digits.

python examples/sparse_variational_dropout.py
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from thinned import autograd, nn, optim, prng
from thinned.nn import functional as F

EPOCHS = 150
BATCH = 100
MAX_LOG_ALPHA = 3.0  # A weight above it has a dropout rate of over 0.95.


class VariationalLinear(nn.Linear):
    """Each weight has Gaussian noise, whose variance is alpha times the weight's square."""

    def __init__(self, n_in, n_out):
        super().__init__(n_in, n_out)
        self.log_variance = nn.Parameter(np.full((n_out, n_in), -10.0))

    def log_alpha(self):
        return (self.log_variance - np.log(self.weight**2 + 1e-16)).clip(-10, 10)

    def kept(self):
        return self.log_alpha() < MAX_LOG_ALPHA

    def forward(self, x):
        if not self.training:
            return x @ (self.weight * self.kept()).T + self.bias
        # Noise on the outputs has the same distribution as noise on the weights, and is cheaper to draw.
        mean = super().forward(x)
        variance = x**2 @ np.exp(self.log_variance).T
        return mean + np.sqrt(variance + 1e-8) * autograd.randn(*mean.shape)

    def divergence(self):
        """The paper's approximation of the KL divergence from a log-uniform prior."""
        log_alpha = self.log_alpha()
        return (0.5 * F.softplus(-log_alpha) + 0.63576 * F.sigmoid(-1.8732 - 1.48695 * log_alpha)).sum()


def main():
    X, y = load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X / 16, y, random_state=0)
    prng.seed(0, 1)
    layers = [VariationalLinear(64, 100), VariationalLinear(100, 10)]
    network = nn.Sequential(layers[0], nn.ReLU(), layers[1])
    optimizer = optim.Adam(network.parameters(), lr=0.01)
    cross_entropy = nn.CrossEntropyLoss()
    random = np.random.default_rng(0)
    for epoch in range(EPOCHS):
        # The prior comes in slowly, or it would drop the weights before they have learned.
        strength = min(1, 2 * epoch / EPOCHS) / len(X_train)
        for rows in np.array_split(random.permutation(len(X_train)), len(X_train) // BATCH):
            optimizer.zero_grad()
            loss = cross_entropy(network(X_train[rows]), y_train[rows])
            loss += strength * sum(layer.divergence() for layer in layers)
            loss.backward()
            optimizer.step()

    with autograd.no_grad():
        accuracy = np.mean(network.eval()(X_test).data.argmax(axis=1) == y_test)
        kept = np.concatenate([layer.kept().data.ravel() for layer in layers])
    print(f"{kept.sum():,} of {kept.size:,} weights are kept, and the test accuracy is {accuracy:.1%}.")
    return accuracy, kept.mean()


if __name__ == "__main__":
    main()
