"""A result, its text, its file and its pictures."""
