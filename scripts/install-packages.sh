#!/usr/bin/env bash
# Installs those of the given Debian packages that are missing. It never removes a package, so
# it fails rather than replace a database server that the machine already has.
set -euo pipefail

if ! command -v dpkg-query >/dev/null; then
    echo "Not a Debian or Ubuntu machine; assuming these are installed: $*"
    exit 0
fi

missing=()
for package in $(printf '%s\n' "$@" | sort -u); do
    if [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) != installed* ]]; then
        missing+=("$package")
    fi
done
((${#missing[@]})) || exit 0

echo "Installing missing packages with apt-get: ${missing[*]}"
as_root=(env DEBIAN_FRONTEND=noninteractive)
if ((EUID != 0)); then as_root=(sudo "${as_root[@]}"); fi
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" apt-get install -qq --yes --no-remove --no-install-recommends "${missing[@]}"
