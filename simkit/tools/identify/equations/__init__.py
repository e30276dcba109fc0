"""Fitting the parameters of a user's own equations to a log."""
