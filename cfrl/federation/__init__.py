"""The one round: its two sides, both links, the robust rules and the secure wrapper."""
