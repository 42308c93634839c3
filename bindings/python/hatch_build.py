"""Builds libasyncpool and puts it in the wheel.

ASYNCPOOL_LIBRARY names a library that is already built, to build a wheel without Rust.
ASYNCPOOL_WHEEL_PLATFORM is its platform tag, if that is not this machine's.
"""

import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def build_library(root: str) -> Path:
    cargo = shutil.which(os.environ.get("CARGO", "cargo"))
    if cargo is None:
        raise RuntimeError("building asyncpool needs Rust's cargo; install Rust, or use a wheel")
    command = [cargo, "build", "--release", "--lib", "--message-format=json-render-diagnostics"]
    output = subprocess.run(command, cwd=root, check=True, stdout=subprocess.PIPE).stdout
    return next(
        Path(name)
        for message in map(json.loads, output.splitlines())
        if message["reason"] == "compiler-artifact" and message["target"]["name"] == "asyncpool"
        for name in message["filenames"]
        if name.endswith((".so", ".dylib", ".dll"))
    )


class LibraryHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        library = Path(os.environ.get("ASYNCPOOL_LIBRARY") or build_library(self.root))
        # The library links no Python, so one wheel serves every interpreter of a platform.
        platform = os.environ.get("ASYNCPOOL_WHEEL_PLATFORM") or sysconfig.get_platform()
        platform = platform.replace("-", "_").replace(".", "_")
        build_data["tag"] = f"py3-none-{platform}"
        build_data["pure_python"] = False
        build_data["force_include"][str(library)] = f"asyncpool/{library.name}"
        if (notices := library.with_name("THIRD-PARTY-LICENSES")).exists():
            build_data["extra_metadata"][str(notices)] = notices.name
