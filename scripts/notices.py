"""Prints the licences of the crates that are compiled into the library, for `make dist`.

Usage: notices.py CARGO [TARGET]
"""

import json
import subprocess
import sys
from pathlib import Path


def run_cargo(*arguments: str) -> str:
    return subprocess.run(
        [sys.argv[1], *arguments], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def main() -> None:
    target = sys.argv[2] if sys.argv[2:] else run_cargo("-vV").split("host: ")[1].split()[0]
    tree = run_cargo(
        "tree", "-pasyncpool", "--edges=normal,no-proc-macro", "--prefix=none", f"--target={target}"
    )
    shipped = {tuple(line.split()[:2]) for line in tree.splitlines()}
    metadata = run_cargo("metadata", "--format-version=1", "--filter-platform", target)
    packages = json.loads(metadata)["packages"]
    for package in packages:
        if package["source"] and (package["name"], f"v{package['version']}") in shipped:
            print(f"==== {package['name']} {package['version']} ({package['license']})\n")
            for file in sorted(Path(package["manifest_path"]).parent.iterdir()):
                if file.is_file() and file.name.upper().startswith(("LICEN", "COPY", "NOTICE")):
                    print(file.read_text(errors="replace"))


if __name__ == "__main__":
    main()
