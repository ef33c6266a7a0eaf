"""Train a tanh network item by item on scikit-learn's digits, with and without node dropout."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from thinned import Model, nn, optim, prng

EPOCHS, HIDDEN = 30, 128


def main() -> None:
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X / 16, y, test_size=0.5, stratify=y, random_state=0)

    for name, p in [("Without dropout", 0.0), ("With node dropout", 0.5)]:
        prng.seed(42, 1)
        model = Model([nn.Linear(64, HIDDEN), nn.Tanh(), nn.NodeDropout(p), nn.Linear(HIDDEN, 10)])
        # At batch size 1, each item trains its own set of hidden nodes.
        model.compile(
            "sgd", "cross_entropy", lr=0.02, epochs=EPOCHS, batch_size=1, schedule=optim.Cosine(EPOCHS)
        )
        model.train(X, y, verbose=False)

        training = (model.predict(X).argmax(axis=1) == y).mean()
        test = (model.predict(X_test).argmax(axis=1) == y_test).mean()
        print(f"{name}: training accuracy {training:.1%}, test accuracy {test:.1%}")


if __name__ == "__main__":
    main()
