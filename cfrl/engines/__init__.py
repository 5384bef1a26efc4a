"""Who carries the messages of a run."""
