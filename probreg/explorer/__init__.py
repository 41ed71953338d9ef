"""A few lessons with sliders, in a page served to this machine only."""
