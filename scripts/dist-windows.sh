#!/usr/bin/env bash
# Writes TREE.zip, with the DLL, its import library, the headers, the CMake package and the manual.
#
#   dist-windows.sh RELEASE_DIRECTORY VERSION TREE CARGO
set -euo pipefail

release=$1 version=$2 tree=$3 cargo=$4
rm -rf "$tree" "$tree.zip"
scripts/install.sh --without-binaries "$release" "$version" "$tree" "$tree/lib"
mkdir -p "$tree/bin"
for file in asyncpool.dll asyncpool-journal.exe; do
    x86_64-w64-mingw32-strip -o "$tree/bin/$file" "$release/$file"
done

# Both MSVC and MinGW read this format. Cargo's import library is for MinGW only.
printf 'LIBRARY asyncpool.dll\nEXPORTS\n' | cat - tests/install/exported-symbols.txt >"$tree/lib/asyncpool.def"
llvm-dlltool -m i386:x86-64 -d "$tree/lib/asyncpool.def" -l "$tree/lib/asyncpool.lib"

python3 scripts/notices.py "$cargo" x86_64-pc-windows-gnu >"$tree/share/doc/asyncpool/THIRD-PARTY-LICENSES"
cd "$(dirname "$tree")"
zip -qrX "$tree.zip" "$(basename "$tree")"
