#!/usr/bin/env bash
# Installs the rock from a source rock, a git URL and a directory, against a library in a non-standard
# prefix. Then runs scripts from outside the checkout, with no library path set.
#
#   install.sh LIBRARY_DIRECTORY
set -euo pipefail

binding=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
root=$binding/../..
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset LD_LIBRARY_PATH LUA_PATH LUA_CPATH

install -D "$1/libasyncpool.so" "$work/prefix/lib/libasyncpool.so.0"
ln -s libasyncpool.so.0 "$work/prefix/lib/libasyncpool.so"
install -D -t "$work/prefix/include" "$root/include/asyncpool.h"
cd "$work"

# run_luarocks LUA_VERSION ARGUMENT...
run_luarocks() {
    luarocks --lua-version "$1" --tree "$work/tree" "${@:2}" --deps-mode=none ASYNCPOOL_DIR="$work/prefix" \
        >"$work/log" 2>&1 || { cat "$work/log" && exit 1; }
}

# run_script PROGRAM LUA_VERSION SCRIPT
run_script() {
    LUA_PATH="$work/tree/share/lua/$2/?.lua" LUA_CPATH="$work/tree/lib/lua/$2/?.so" "$1" "$3" "$ASYNCPOOL_TEST_URL"
}

# The repository has the binding's working tree.
mkdir -p repository/bindings
cp -r "$binding" repository/bindings
git -C repository init --quiet
git -C repository add .
git -C repository -c user.name=test -c user.email=test@localhost commit --quiet --no-gpg-sign --message snapshot

run_luarocks 5.1 install "$("$root/scripts/rock.sh" 0.0.0 packed)"
run_luarocks 5.4 install "$("$root/scripts/rock.sh" 0.0.0 fetched "git+file://$work/repository")"
(cd repository/bindings/lua && run_luarocks 5.3 make)
rm -rf repository packed fetched

for pair in luajit:5.1 lua5.1:5.1 lua5.3:5.3 lua5.4:5.4; do
    [[ $(run_script "${pair%:*}" "${pair#*:}" "$root/tests/install/hello.lua") == 'hello, world' ]]
done

# The example's ticks may all pass before a slow server has logged anyone in, so one row is preset.
# Its close() has a timeout of ten seconds, which must not depend on disk speed.
"$root/scripts/server.sh" sql "$ASYNCPOOL_TEST_DIR" "$ASYNCPOOL_TEST_DATABASE" -e "
    SET GLOBAL innodb_flush_log_at_trx_commit = 0, GLOBAL sync_binlog = 0;
    CREATE TABLE asyncpool_example_player (id INT PRIMARY KEY, name TEXT, gold BIGINT DEFAULT 0);
    INSERT INTO asyncpool_example_player VALUES (1, 'p1', 100)"

output=$(run_script lua5.4 5.4 "$binding/examples/game_loop.lua")
echo "$output"
[[ $output =~ in\ play\ ([1-9][0-9]*),\ stored\ ([0-9]+)$ && ${BASH_REMATCH[1]} == "${BASH_REMATCH[2]}" ]]
