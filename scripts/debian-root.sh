#!/usr/bin/env bash
# Prints a directory that contains the given packages of a Debian suite and their dependencies,
# unpacking them on first use. It installs nothing in the system, and needs no root privileges. Each
# program in usr/bin and usr/sbin runs with that suite's loader and libraries.
# The directory is in the user's cache, so that every clone shares it.
#
#   debian-root.sh trixie mariadb-server
set -euo pipefail

cache=${XDG_CACHE_HOME:-$HOME/.cache}/asyncpool
root=$cache/debian-$(IFS=_ && echo "$*")
suite=$1
shift

download_packages() {
    local state=$1 mirror
    shift
    # shellcheck disable=SC2016 # apt-get expands the format.
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    if [[ -z $mirror ]]; then
        echo "This needs $* from Debian $suite, but apt has no package list from Debian. Run: apt-get update" >&2
        exit 1
    fi
    mkdir -p "$state"/{lists/partial,archives/partial,empty}
    touch "$state/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$state/sources.list"
    cat >"$state/apt.conf" <<CONF
Dir::Etc::SourceList "$state/sources.list";
Dir::Etc::SourceParts "$state/empty";
Dir::Etc::Preferences "$state/status";
Dir::Etc::PreferencesParts "$state/empty";
Dir::State "$state";
Dir::State::status "$state/status";
Dir::Cache "$state";
Acquire::Languages "none";
Acquire::IndexTargets::deb::DEP-11::DefaultEnabled "false";
APT::Sandbox::User "$(id -un)";
#clear APT::Default-Release;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
CONF
    apt-get -c "$state/apt.conf" -qq --error-on=any update
    apt-get -c "$state/apt.conf" -qq --yes --download-only --no-install-recommends install "$@"
}

# Replaces each executable by a script that starts it through the suite's loader.
wrap_programs() {
    local multiarch loaders program magic
    multiarch=$(uname -m)-linux-gnu
    shopt -s nullglob
    loaders=("$root"{/usr,}/lib/"$multiarch"/ld-linux*.so.*)
    # The plugins of MySQL Router name their library directory by an absolute path.
    local libraries=$root/usr/lib/$multiarch:$root/lib/$multiarch:$root/usr/lib:$root/usr/lib/mysql-router
    for program in "$root"/usr/{bin,sbin}/*; do
        if [[ -L $program ]] || ! LC_ALL=C read -rn 4 magic <"$program" || [[ $magic != $'\x7fELF' ]]; then continue; fi
        mv "$program" "$program.elf"
        printf '#!/bin/bash\nexec %q --library-path %q %q "$@"\n' "${loaders[0]}" "$libraries" "$program.elf" >"$program"
        chmod +x "$program"
    done
}

mkdir -p "$cache"
exec 9>"$root.lock"
flock 9

if [[ ! -e $root/ready ]]; then
    echo "Unpacking $* from Debian $suite into $root (once)" >&2
    rm -rf "$root"
    download_packages "$root/apt" "$@" >&2
    for archive in "$root"/apt/archives/*.deb; do dpkg-deb -x "$archive" "$root"; done
    rm -r "$root/apt"
    wrap_programs
    touch "$root/ready"
fi
echo "$root"
