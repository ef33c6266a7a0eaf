"""Training with the tile sizes of narrower CPUs. The instructions of AVX-512 need that CPU itself."""

from pathlib import Path

import pytest

from helpers import run_python
from kernels import rig

SCRIPT = """
import sys
from thinned.kernels import host

sys.path.insert(0, sys.argv[1])
host.LANES, host.PANEL, host.STRIP, host.GRADIENT_PANEL = map(int, sys.argv[2:])

from kernels import steps, test_masks, test_tiles, test_updates
from thinned.planner import products

assert (products.LANES, products.PANEL, products.STRIP) == (host.LANES, host.PANEL, host.STRIP)
for path in "sparse", "dense":
    steps.check_training(steps.hidden(67, 257, 131), 200, 147, path, 3, lr=0.1)
    steps.check_training(steps.hidden(17, 33, 65), 20, 13, path, 1, lr=0.1)
    test_updates.test_fusing_the_update_of_kept_weights_changes_no_bit(path, 300, 131, 0.5, 147)
    test_updates.test_fusing_the_update_of_kept_weights_changes_no_bit(path, 70, 70, 0.97, 5)
test_updates.test_rule_changes_only_the_kept_weights_and_their_state("Adam", {"eps": 1e-2})
test_tiles.test_listed_and_dense_blocks_meet_in_one_product(147, 300, 331)
test_tiles.test_listed_and_dense_blocks_meet_in_one_product(147, 300, 3)
test_tiles.test_training_on_blocks_of_both_kinds_matches_the_twin(520, 390)
test_masks.test_a_replayed_take_clears_what_a_wider_one_left()
"""


@rig.native_only
@pytest.mark.parametrize("sizes", ["8 64 16 32", "4 32 16 32"], ids=["avx2", "arm"])
def test_training_matches_the_twin(sizes, cache, monkeypatch):
    # Cached kernels are filed by CPU and not by tile size, so these must stay apart from the real ones.
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(cache.mkdir("tiles-" + sizes.replace(" ", "-"))))
    run_python("-c", SCRIPT, str(Path(__file__).parents[1]), *sizes.split())
