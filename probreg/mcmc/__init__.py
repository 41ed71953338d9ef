"""NUTS sampling of the PyMC model: reparameterization, compilation and diagnostics."""
