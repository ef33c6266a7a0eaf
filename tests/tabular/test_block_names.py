"""Files find a block by its name, so no class may take another's."""

import pytest

from thinned.tabular.encoding import Block, NumberBlock


@pytest.mark.parametrize("attributes", [{}, {"NAME": "numbers"}])
def test_a_subclass_cannot_replace_a_built_in_block(attributes):
    with pytest.raises(TypeError, match="NAME of its own"):
        type("Addresses", (NumberBlock,), attributes)
    assert Block.BY_NAME["numbers"] is NumberBlock
