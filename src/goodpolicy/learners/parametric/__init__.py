"""Searches the parameters of a user's rule or simulation. See docs/method.md."""
