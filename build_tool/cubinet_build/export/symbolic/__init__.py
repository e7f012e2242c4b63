"""Runs Python on numbers that have only bounds, and gives its results as expressions of them."""
