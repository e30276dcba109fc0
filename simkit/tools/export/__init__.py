"""Trained agents as C99, translated from the kernels that simkit itself runs."""
