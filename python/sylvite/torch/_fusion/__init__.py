"""Finds the parts of a transformer that fewer kernels can compute, and makes them do so."""
