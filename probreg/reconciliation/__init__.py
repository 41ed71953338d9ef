"""The decomposition of each difference between back ends into its causes."""
