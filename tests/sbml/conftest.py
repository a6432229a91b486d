import pytest

import ensemblegpu as eg


@pytest.fixture
def read(tmp_path):
    """From the text or the bytes of a file to its model."""

    def reading(contents):
        path = tmp_path / "model.xml"
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return eg.read_sbml(path)

    return reading
