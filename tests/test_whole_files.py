"""A full disk or a kill during a write leaves the earlier file whole, for each kind of file that we write.

A limit on the size of files gives both at a chosen byte: the write fails there, or a signal ends the process.
"""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from models import DIGITS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="limits the size of files")

EARLIER = b"the earlier file"
MODEL, SAMPLES = str(DIGITS / "model.onnx"), str(DIGITS / "samples.npz")
SCRIPT = f"""
import resource, signal, sys
import porcini
from porcini._porcini import run_command

statement, limit, action = sys.argv[1:]
model = porcini.load({MODEL!r})
porcini.protect(model, "source.porcini", key=bytes(32))
protected = porcini.load("source.porcini", key=bytes(32))

def command(*args):
    sys.exit(run_command(args))

signal.signal(signal.SIGXFSZ, getattr(signal, action))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (int(limit), int(limit)))
exec(statement)
"""
KINDS = ("porcini", "onnx", "ckpt", "safetensors")
WRITERS = {
    **{f"out/m.{kind}": f"model.save('out/m.{kind}')" for kind in KINDS},
    "out/protected.porcini": "protected.save('out/protected.porcini')",
    "out/checkpoint": "porcini.Trainer(model).save_checkpoint('out/checkpoint')",
    "out/protected-checkpoint": "porcini.Trainer(protected).save_checkpoint('out/protected-checkpoint')",
    "out/y.npz": f"command('run', {MODEL!r}, '-i', {SAMPLES!r}, '-o', 'out/y.npz')",
    "out/page.html": f"command('inspect', {MODEL!r}, '--html', '-o', 'out/page.html')",
    "out/01-*.before.txt": f"command('compile', {MODEL!r}, '-o', 'm.porcini', '--dump-ir', 'out')",
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("out").mkdir()


def write(statement, limit, action="SIG_IGN"):
    call = [sys.executable, "-B", "-c", SCRIPT, statement, str(limit), action]
    return subprocess.run(call, capture_output=True, text=True, timeout=60, check=False)


@pytest.mark.parametrize("pattern", WRITERS)
def test_the_earlier_file_stays(pattern):
    assert write(WRITERS[pattern], 1 << 30).returncode == 0
    (path,) = Path().glob(pattern)
    size, files = path.stat().st_size, set(Path("out").iterdir())
    path.write_bytes(EARLIER)

    # The last byte is the one that a forgotten flush would lose.
    full = write(WRITERS[pattern], size - 1)
    assert (full.returncode, path.read_bytes(), set(Path("out").iterdir())) == (1, EARLIER, files)
    assert f"{path}: " in full.stderr
    killed = write(WRITERS[pattern], size // 2, "SIG_DFL")
    assert (killed.returncode, path.read_bytes()) == (-signal.SIGXFSZ, EARLIER)


def test_no_part_of_a_key_is_left():
    assert write(f"command('protect', {MODEL!r}, '-o', 'out/m', '--generate-key', 'out/key')", 10).returncode == 1
    assert not any(Path("out").iterdir())
