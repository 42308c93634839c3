"""Runs the samples of docs/python.md in order, as one program, and checks their types."""

import re
import subprocess
import sys
from pathlib import Path

MANUAL = Path(__file__).parents[3] / "docs" / "python.md"
SAMPLE_URL = "mysql://user:password@127.0.0.1/game"


def extract_samples(url):
    blocks = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    return "\n".join(blocks).replace(SAMPLE_URL, url)


def test_the_samples_print_what_their_comments_say(url, run):
    program = extract_samples(url)
    expected = re.findall(r"print\(.*\)  # (.*)", program)
    quiet = "import logging; logging.disable()\n"
    assert run(quiet + program).splitlines() == expected != []


def test_the_samples_type_check_against_the_installed_package(url, tmp_path):
    (tmp_path / "samples.py").write_text(extract_samples(url))
    subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "samples.py"], cwd=tmp_path, check=True
    )
