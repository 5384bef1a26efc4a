"""The environments, and what each party sees of them."""
