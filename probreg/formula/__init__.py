"""Parse R-style model formulas, and evaluate them to a design matrix."""
