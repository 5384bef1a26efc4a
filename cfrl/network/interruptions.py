"""What ends a hub's rounds, or its roll call, before their time."""


class Stopped(Exception):
    """`cfrl stop` has asked for the result so far."""


class BeginAgain(Exception):
    """The run cannot lose these sites in mid-run, and so begins again without them."""

    def __init__(self, without: list[str]) -> None:
        super().__init__(without)
        self.without = without
