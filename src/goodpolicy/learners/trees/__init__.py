"""Fits decision trees to the policy and the model of another learner. See docs/method.md."""
