"""The one example in a docstring that needs PyTorch."""

import doctest

import thinned


def test_the_example_of_from_torch_runs():
    text = thinned.from_torch.__doc__
    example = doctest.DocTestParser().get_doctest(text, {"thinned": thinned}, "from_torch", None, None)
    assert doctest.DocTestRunner(verbose=False).run(example) == (0, 2)
