"""Ridge and the lasso, and their cross-validation."""
