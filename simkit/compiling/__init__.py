"""All use of Numba: kernels, blocks behind one pointer, SIMD vectors and the cache.

Code elsewhere needs `kernels` (the decorators), `fields` (how state is declared), `blocks` and `simd`. Below those,
`pipeline` chooses how Numba is driven: by `lean_pipeline` on the versions that have been checked, and otherwise by
`stock_pipeline`.
"""
