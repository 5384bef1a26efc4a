"""The members of a federation, and the encrypted messages between them."""
