"""Learns printable protocols from a batch of episodes, for a study that changes them in stages."""
