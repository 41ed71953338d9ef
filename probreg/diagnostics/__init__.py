"""Regression diagnostics: the computations behind `check()`."""
