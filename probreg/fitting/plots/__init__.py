"""The plots of a fit or a comparison."""
