"""What agents compute from their own data."""
