"""Has MindSpore, in an environment of its own, export models and record their outputs."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from bench.engines import Outputs

ROOT = Path(__file__).resolve().parents[1]
CACHE = ROOT / ".cache" / "bench" / "mindir"


def command(module: str, *arguments: object) -> list[str]:
    """The command that runs one of this folder's modules in that environment, which `bench/run` sets up."""
    return [str(CACHE.with_name("mindspore") / "bin" / "python"), "-m", f"bench.{module}", *map(str, arguments)]


def environment() -> dict[str, str]:
    return {**os.environ, "PYTHONPATH": str(ROOT), "GLOG_v": "3"}


def export(*networks: str) -> None:
    """Exports the cases that are not cached: these networks, or else everything."""
    if networks and all((CACHE / name / "outputs.npz").exists() for name in networks):
        return
    print("Exporting with MindSpore", file=sys.stderr)
    CACHE.mkdir(parents=True, exist_ok=True)
    # It leaves files in its working folder.
    subprocess.run(command("mindspore_export", CACHE, *networks), cwd=CACHE, env=environment(), check=True)


def arrays(path: Path) -> Outputs:
    with np.load(path) as archive:
        return list(archive.values())


if __name__ == "__main__":
    export()
