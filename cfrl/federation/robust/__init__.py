"""Rules that withstand agents that lie, and the lies of a study."""
