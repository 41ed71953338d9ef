"""Model comparison by prediction and marginal likelihood, and the prior sweep."""
