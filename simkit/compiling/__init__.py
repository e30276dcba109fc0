"""All use of Numba: kernels, blocks behind one pointer, SIMD vectors and the cache."""
