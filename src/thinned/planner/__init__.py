"""From a graph of operations to stages of kernels, as a pure function of the graph's structure.

An operation is a function `operation(forward, node)` in one of these modules. It appends the stages that
compute its node, and gives the result with its backward pass under it. Nothing here compiles or runs.
"""
