"""Compiled numerics on plain arrays. Nothing here knows of Gymnasium, files or printing."""
