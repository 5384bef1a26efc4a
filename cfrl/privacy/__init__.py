"""Sums whose terms stay hidden. Nothing here needs PyTorch."""
