"""Model files as objects, the catalogue, and the check of printed figures."""
