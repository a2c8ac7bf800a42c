"""Slow, literal versions of the formulas. They share no code with the package."""
