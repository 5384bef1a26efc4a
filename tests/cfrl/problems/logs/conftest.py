import pytest

import cfrl


@pytest.fixture
def read(tmp_path):
    """Save a CSV file, in which " / " may stand for a line's end, and read it."""

    def save_and_read(text, **keywords):
        (tmp_path / "log.csv").write_bytes(text.replace(" / ", "\n").encode())
        return cfrl.read_log(tmp_path / "log.csv", **keywords)

    return save_and_read
