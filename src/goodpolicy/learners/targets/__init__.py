"""Learners for several targets, a baseline, or unbounded returns. See docs/method.md."""
