"""A user's NumPy methods, rewritten as plain loops over arrays of fixed shape.

On a few regressors, NumPy code spends its time on allocating temporaries and on calling BLAS, even under Numba. The
loops do neither, so they are ordinary kernels: as fast as simkit's own, and exported to C in the same way.
"""
