import pytest


@pytest.fixture
def no_pdf(monkeypatch):
    monkeypatch.setattr("reports.document.write_report", lambda *_: None)


@pytest.fixture
def write_file(tmp_path, monkeypatch, no_pdf):
    """Changes to an empty working directory, and returns a function that writes a file there."""
    monkeypatch.chdir(tmp_path)

    def write_file(name, text):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    return write_file


@pytest.fixture
def here(write_file, quick):
    """As `write_file`, with the runs executed in this process."""
    return write_file
