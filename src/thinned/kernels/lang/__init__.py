"""What kernels are written in: vectors and matrices as Numba types, and arithmetic on them."""
