import os
import subprocess
import sys

import pytest

from models import ROOT


class Command:
    """Runs `porcini` in a folder of the test's own."""

    argv = (sys.executable, "-m", "porcini")

    def __init__(self, folder):
        self.folder = folder

    def model(self, contents):
        """Saves a model in that folder, and returns its name."""
        (self.folder / "model.onnx").write_bytes(contents)
        return "model.onnx"

    def output(self, *args):
        """Standard output, from a call that must succeed."""
        result = self._run(args)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def progress(self, *args):
        """Standard error, from a call that must succeed."""
        result = self._run(args)
        assert result.returncode == 0, result.stderr
        return result.stderr

    def error(self, *args, code=1):
        """Standard error, from a call that must exit with `code` and print no result."""
        result = self._run(args)
        assert (result.returncode, result.stdout) == (code, ""), result.stderr
        assert "panicked" not in result.stderr
        assert "Traceback" not in result.stderr
        return result.stderr

    def _run(self, args):
        call = [*self.argv, *map(str, args)]
        return subprocess.run(call, capture_output=True, encoding="utf-8", timeout=120, check=False)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(tmp_path)


@pytest.fixture(scope="session")
def built():
    """The folder of a development build of the libraries and the examples, most of which `cargo test` has made."""
    subprocess.run(["cargo", "build", "--quiet", "--workspace", "--lib", "--examples"], cwd=ROOT, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug"
