"""Finite models whose transitions are known."""
