"""Printed numbers checked against the statistics of a fit."""
