import pytest

from noisefit.sources import stream
from noisefit.sources.files import arrow_files, json_lines, statistical
from noisefit.sources.files.text import delimited


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "_HEAD_BYTES", 400)
    monkeypatch.setattr(delimited, "_FIRST_BLOCK_BYTES", 300)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 500)
    monkeypatch.setattr(arrow_files, "BLOCK_CELLS", 100)
    monkeypatch.setattr(statistical, "BLOCK_CELLS", 100)
    monkeypatch.setattr(json_lines, "_BLOCK_BYTES", 500)
    monkeypatch.setattr(stream, "HELD_BYTES", 3000)
