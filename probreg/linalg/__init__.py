"""Least squares on arrays: the QR factor, its rank, and refinement in extended precision."""
