#!/usr/bin/env bash
# Installs the package from each SOURCE into an empty environment, and runs a query with it.
#
#   install.sh PYTHON SOURCE...
set -euo pipefail

python=$1
shift
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset ASYNCPOOL_LIBRARY LD_LIBRARY_PATH PYTHONPATH

for source in "$@"; do
    "$python" -m venv --clear venv
    venv/bin/pip --quiet --disable-pip-version-check install "$source"
    venv/bin/python - <<'PYTHON'
import importlib.metadata, importlib.resources, os
import asyncpool

assert asyncpool.__version__ == importlib.metadata.version("asyncpool")
assert (importlib.resources.files(asyncpool) / "py.typed").is_file()
with asyncpool.Pool(os.environ["ASYNCPOOL_TEST_URL"]) as pool:
    assert pool.query("SELECT ? + 1", [41]).rows == [(42,)]
PYTHON
    echo "installed from $source"
done
