"""The examples that need no data of their own do what they say."""

import json
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from examples import active_learning, dropout_experiments, sparse_variational_dropout
from matplotlib.image import imread


def test_variational_dropout_prunes_most_weights_and_stays_accurate():
    accuracy, kept_share = sparse_variational_dropout.main()
    assert accuracy > 0.9
    assert kept_share < 0.1


def test_labels_chosen_by_disagreement_teach_more_than_random_ones():
    def mean_accuracy(score):
        return np.mean([active_learning.final_accuracy(score, seed) for seed in active_learning.SEEDS])

    assert mean_accuracy(active_learning.disagreement) > mean_accuracy(active_learning.chance)


def noisy_prototypes(rows, seed):
    """Images of bytes in ten classes, each of which is a fixed pattern with a tenth of its pixels flipped."""
    prototypes = np.random.default_rng(0).random((10, 784)) < 0.2
    digits = np.arange(rows, dtype=np.uint8) % 10
    flipped = np.random.default_rng(seed).random((rows, 784)) < 0.1
    return 255 * (prototypes[digits] ^ flipped).astype(np.uint8), digits


@pytest.fixture
def run_experiments(tmp_path, monkeypatch):
    """Run the script in a folder of synthetic IDX files."""
    for prefix, seed in [("train", 1), ("t10k", 2)]:
        images, digits = noisy_prototypes(200, seed)
        header = struct.pack(">4I", 0x803, 200, 28, 28)
        (tmp_path / f"{prefix}-images-idx3-ubyte").write_bytes(header + images.tobytes())
        (tmp_path / f"{prefix}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2I", 0x801, 200) + digits.tobytes()
        )
    monkeypatch.syspath_prepend(Path(dropout_experiments.__file__).parent)
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["dropout_experiments.py", *arguments])
        dropout_experiments.main()

    return run


def test_the_quick_experiments_write_their_figures(run_experiments):
    run_experiments(".", "--quick", "--output", "figures")
    for name in ["size", "rate", "features"]:
        assert imread(f"figures/dropout-{name}.png").std() > 0.05
    features = json.loads(Path("figures/dropout-features.json").read_text())
    assert min(features["With dropout"]["mse"]) > max(features["Without dropout"]["mse"])


def test_the_experiments_refuse_too_few_rows(run_experiments, capsys):
    with pytest.raises(SystemExit):
        run_experiments(".")
    assert "need 50,000 training rows, but the folder has 200" in capsys.readouterr().err


def test_a_narrow_network_underfits_at_a_high_rate():
    train, test = [(X / np.float32(255), y) for X, y in (noisy_prototypes(200, 1), noisy_prototypes(200, 2))]
    scale = replace(dropout_experiments.QUICK, min_steps=100)
    without, heavy = dropout_experiments.vary_rate(train, test, scale)["errors"]
    assert max(without["test"]) < 0.1
    assert min(heavy["train"]) > 0.2


def test_a_mosaic_keeps_each_unit_whole_and_in_order():
    weights = np.random.default_rng(0).standard_normal((5, 784))
    top_right = dropout_experiments.mosaic(weights)[1:29, 31:59]
    np.testing.assert_allclose(top_right.ravel(), weights[1] / np.abs(weights[1]).max())
