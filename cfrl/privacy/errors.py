"""What goes wrong in a secure sum."""


class ProtocolError(ValueError):
    """A message was missing, replayed or altered, or a value did not fit the fixed-point sum."""
