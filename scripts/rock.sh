#!/usr/bin/env bash
# Writes the Lua binding's rockspec for a release, and prints the path of what it wrote.
#
#   rock.sh VERSION OUTPUT_DIRECTORY            a source rock, which contains the binding
#   rock.sh VERSION OUTPUT_DIRECTORY GIT_URL    a rockspec that fetches it from that repository
set -euo pipefail

name=asyncpool-$1 version=$1 url=${3:-}
bindings=$(realpath "$(dirname "$0")/../bindings")
mkdir -p "$2" && cd "$2"

# write_rockspec URL DIRECTORY
write_rockspec() {
    local text
    text=$(grep -v '^-- Installed from' "$bindings/lua/asyncpool-scm-1.rockspec")
    text=${text/\"scm-1\"/\"$version-1\"}
    echo "${text/url = \".\"/"url = \"$1\", dir = \"$2\""}" >"$name-1.rockspec"
}

if [[ $url ]]; then
    write_rockspec "$url" "$(basename "$url" .git)/bindings/lua"
    echo "$PWD/$name-1.rockspec"
else
    write_rockspec "$name.tar.gz" lua
    tar -czf "$name.tar.gz" --owner=0 --group=0 --sort=name -C "$bindings" lua/{asyncpool.lua,asyncpool,native}
    python3 -m zipfile --create "$name-1.src.rock" "$name-1.rockspec" "$name.tar.gz"
    rm "$name-1.rockspec" "$name.tar.gz"
    echo "$PWD/$name-1.src.rock"
fi
