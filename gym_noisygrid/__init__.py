"""Noisy gridworlds for Gymnasium."""
