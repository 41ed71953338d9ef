"""`fit` and `compare`, with their results, documents and plots."""
