#!/usr/bin/env bash
# Installs outside the checkout by each method of docs/install.md, with that page's commands, and
# runs programs against the installation. Runs under scripts/with-server.sh.
#
#   run.sh TARBALL PYTHON METHOD...
set -euo pipefail

tarball=$1 python=$2 root=$PWD
shift 2
work=$(mktemp -d -t asyncpool-install.XXXXXX)
trap 'rm -rf "$work"' EXIT
unset CARGO_TARGET_DIR MAKEFLAGS

run_quietly() {
    "$@" >"$work/log" 2>&1 || {
        printf 'FAILED: %s\n%s\n' "$*" "$(tail -n 30 "$work/log")"
        exit 1
    }
}

expect_greeting() {
    run_quietly timeout 60 "$@" "$ASYNCPOOL_TEST_URL"
    diff <(echo 'hello, world') "$work/log"
}

# print_sample LANGUAGE WORD: prints the code block of docs/install.md that contains WORD.
print_sample() {
    awk -v fence="\`\`\`$1" -v word="$2" '
        $0 == fence { block = ""; inside = 1; next }
        inside && /^```/ { inside = 0; if (index(block, word)) { printf "%s", block; found = 1 } }
        inside { block = block $0 "\n" }
        END { exit !found }' "$root/docs/install.md"
}

enter_project_directory() {
    mkdir "$work/$1" && cd "$work/$1"
    cp "$root"/examples-c/hello.c "$root"/tests/install/hello.* .
}

check_pkg_config() {
    run_quietly sh -ec "$(print_sample sh 'cc hello.c')"
    expect_greeting ./hello
    expect_greeting env -u LD_LIBRARY_PATH ./hello-static
}

# check_cmake WORD [CMAKE_ARGUMENT...]
check_cmake() {
    cat >CMakeLists.txt <<CMAKE
cmake_minimum_required(VERSION 3.18)
project(game C CXX)
set(CMAKE_CXX_STANDARD 17)
add_executable(game hello.c)
$(print_sample cmake "$1")
add_executable(static_cpp_game hello.cpp)
target_link_libraries(static_cpp_game PRIVATE asyncpool::static)
CMAKE
    run_quietly cmake -B build "${@:2}"
    run_quietly cmake --build build --parallel 2
    expect_greeting env -u LD_LIBRARY_PATH build/game
    expect_greeting env -u LD_LIBRARY_PATH build/static_cpp_game
}

# check_scripts LUA_SOURCE PIP_ARGUMENT...
check_scripts() {
    expect_greeting env LUA_PATH="$1/?.lua" LUA_CPATH='' luajit hello.lua
    run_quietly "$python" -m pip install --no-deps --no-index --target python "${@:2}"
    expect_greeting env PYTHONPATH="$PWD/python" "$python" hello.py
}

install_staged() (
    prefix=$work/usr
    run_quietly make install PREFIX="$prefix" DESTDIR="$work/stage"
    [[ ! -e $prefix ]]
    mv "$work/stage$prefix" "$prefix"
    enter_project_directory staged
    eval "$(print_sample sh PKG_CONFIG_PATH)"
    check_pkg_config
)

install_from_tarball() (
    tar -xzf "$tarball" -C "$work"
    prefix=$work/$(basename "$tarball" .tar.gz)
    enter_project_directory tarball
    eval "$(print_sample sh PKG_CONFIG_PATH)"
    check_pkg_config
    check_cmake find_package
    check_scripts "$prefix/share/asyncpool/lua" "$prefix"/share/asyncpool/python/*.whl
)

install_from_git() (
    repository=$work/repository.git release=$work/cargo/release

    # The commit contains the current working tree.
    git=(git --git-dir="$repository" -c user.name=test -c user.email=test@localhost)
    "${git[@]}" init --quiet --bare
    "${git[@]}" --work-tree="$root" add .
    "${git[@]}" --work-tree="$root" commit --quiet --allow-empty --no-gpg-sign --message snapshot

    enter_project_directory git
    check_cmake FetchContent_Declare -Dasyncpool_url="file://$repository" \
        -Dasyncpool_commit="$("${git[@]}" rev-parse HEAD)" \
        -DFETCHCONTENT_BASE_DIR="$work/fetched" -DASYNCPOOL_TARGET_DIR="$work/cargo"
    export LD_LIBRARY_PATH=$release ASYNCPOOL_LIBRARY=$release/libasyncpool.so
    check_scripts "$work/fetched/asyncpool-src/bindings/lua" --no-build-isolation "git+file://$repository"
)

for method; do
    "install_$method"
    echo "install: $method passed"
done
