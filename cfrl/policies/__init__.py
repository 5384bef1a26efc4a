"""What was learnt: it chooses actions, and has a stored form."""
