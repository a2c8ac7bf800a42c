"""The vocabulary that every layer shares: spaces, policies, episodes and the problem."""
