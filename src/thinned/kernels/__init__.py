"""Compiled loops over matrices, and the threads that run them. Only this package imports Numba."""
