"""A learner that the user writes, of which each agent has one object."""
