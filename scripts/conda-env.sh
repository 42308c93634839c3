#!/usr/bin/env bash
# Prints the directory that contains the given conda-forge packages, installing them on first use.
# The directory is in the user's cache, so that every clone shares it.
#
#   conda-env.sh mysql-server=8.4 mysql-client=8.4
set -euo pipefail

cache=${XDG_CACHE_HOME:-$HOME/.cache}/asyncpool
prefix=$cache/$(IFS=_ && echo "${*//=/-}")
mkdir -p "$cache"
exec 9>"$prefix.lock"
flock 9

if [[ ! -e $prefix/ready ]]; then
    if ! installer=$(command -v micromamba || command -v mamba || command -v conda); then
        echo "This needs $* from conda-forge. Install micromamba, mamba or conda, then run it again." >&2
        exit 1
    fi
    echo "Installing $* from conda-forge into $prefix (once)" >&2
    rm -rf "$prefix"
    "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
    touch "$prefix/ready"
fi
echo "$prefix"
