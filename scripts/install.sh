#!/usr/bin/env bash
# Copies the built library, its command, headers, bindings and manual into a prefix. `make install` runs this.
#
#   install.sh [--without-binaries] RELEASE_DIRECTORY VERSION PREFIX LIBDIR [DESTDIR]
#
# With RELOCATABLE=1, the pkg-config file derives the prefix from its own path.
set -euo pipefail
umask 022

has_binaries=true
if [[ $1 == --without-binaries ]]; then has_binaries=false && shift; fi
release=$1 version=$2 prefix=$(realpath -ms "$3") libdir=$(realpath -ms "$4") destdir=${5:-}
lib=$destdir$libdir share=$destdir$prefix/share

if $has_binaries && [[ ! -f $release/libasyncpool.so ]]; then
    echo "The library is not built, and cargo is not on the PATH. Run make first, without sudo." >&2
    exit 1
fi

# copy_files DESTINATION FROM PATH...: copies each PATH under FROM, without tests and benchmarks.
copy_files() {
    local destination=$1 from=$2 file
    shift 2
    (cd "$from" && find "$@" \( -name '.?*' -o -name tests -o -name bench \) -prune -o -type f -print0) |
        while IFS= read -rd '' file; do install -D -m 644 "$from/$file" "$destination/$file"; done
}

# expand_template TEMPLATE DIRECTORY
expand_template() {
    local text lib_to_prefix pc_prefix=${prefix// /\\ }
    lib_to_prefix=$(realpath -ms --relative-to="$libdir" "$prefix")
    if [[ ${RELOCATABLE:-} ]]; then pc_prefix="\${pcfiledir}/../$lib_to_prefix"; fi
    text=$(<"cmake/$1.in")
    text=${text//@VERSION@/"$version"}
    text=${text//@PREFIX@/"$pc_prefix"}
    text=${text//@LIB_TO_PREFIX@/"$lib_to_prefix"}
    text=${text//@PREFIX_TO_LIB@/"$(realpath -ms --relative-to="$prefix" "$libdir")"}
    mkdir -p "$2"
    echo "$text" >"$2/$1"
}

if $has_binaries; then
    # install(1) replaces the file instead of overwriting it, so running programs are unaffected.
    install -D -m 755 "$release/libasyncpool.so" "$lib/libasyncpool.so.$version"
    ln -sf "libasyncpool.so.$version" "$lib/libasyncpool.so.0"
    ln -sf libasyncpool.so.0 "$lib/libasyncpool.so"
    install -D -m 755 "$release/asyncpool-journal" "$destdir$prefix/bin/asyncpool-journal"
    copy_files "$lib" "$release" libasyncpool.a
    expand_template asyncpool.pc "$lib/pkgconfig"
fi
copy_files "$destdir$prefix" . include

expand_template asyncpool-config.cmake "$lib/cmake/asyncpool"
expand_template asyncpool-config-version.cmake "$lib/cmake/asyncpool"
copy_files "$lib/cmake/asyncpool" cmake asyncpool-targets.cmake

copy_files "$share/asyncpool" bindings lua trinitycore
copy_files "$share/doc/asyncpool" . ./*.md LICENSE-* docs examples-c
