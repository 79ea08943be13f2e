import pytest


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes a file under `tmp_path`, and creates its parent directories."""

    def write_file(name, content=b"image"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file
