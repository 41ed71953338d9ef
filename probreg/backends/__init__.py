"""Three implementations of the model (`mle`, `ols`, `pymc_model`), and its `exact` posterior."""
