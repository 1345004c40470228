"""The examples in the README and in `docs/` work.

A page's `python` and `sh` blocks run in order, in a scratch folder that holds `examples/`, `include/` and the
development build as `target/release`. Its Python blocks share their variables.

Shell lines that set up, test or benchmark the project are left out, since they have checks of their own, and so is a
block that follows the line `<!-- not run -->`.
"""

import os
import re
import shutil
import subprocess
import sysconfig

import pytest

from models import ROOT

PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/**/*.md")])
BLOCK = re.compile(r"^(?P<skip><!-- not run -->\s*)?```(?P<language>\w*)\n(?P<code>.*?)^```$", re.MULTILINE | re.DOTALL)
SET_UP = re.compile(r"^(\./)?(cargo |pip |git |scripts/|bench/run).*$", re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, built, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copytree(ROOT / "include", tmp_path / "include")
    (tmp_path / "target").mkdir()
    (tmp_path / "target" / "release").symlink_to(built)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)

    text, variables = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        # Blank lines in front make an error give the page's own line number.
        code = "\n" * text.count("\n", 0, block.start("code")) + block["code"]
        if block["skip"]:
            continue
        if block["language"] == "python":
            exec(compile(code, page, "exec"), variables)  # noqa: S102 - These are our own pages.
        elif block["language"] in ("sh", "bash", "shell"):
            subprocess.run(["bash", "-euo", "pipefail", "-c", SET_UP.sub("", code), page], check=True)


@pytest.mark.parametrize(
    ("name", "ending"),
    [("digits", "10 of 10 read correctly.\n"), ("extend", '["lab::Scale", "Relu"] give [0.0, 1.0, 4.0]\n')],
)
def test_the_rust_examples(name, ending, built):
    assert subprocess.check_output([built / "examples" / name], encoding="utf-8").endswith(ending)
