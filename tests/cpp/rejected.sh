#!/usr/bin/env bash
# rejected.sh COMPILER [FLAG...]
# Code that must not compile, each with a substring of the expected compiler error.
set -euo pipefail

compiler=("$@")

expect_compile_error() {
    local code=$1 expected=$2 errors
    if errors=$("${compiler[@]}" -include asyncpool.hpp -x c++ - 2>&1 \
        <<<"void invalid_code(apool::Pool &db) { $code; }") || [[ $errors != *"$expected"* ]]; then
        printf '%s\nshould fail with: %s\n%s\n' "$code" "$expected" "$errors" >&2
        exit 1
    fi
}

expect_compile_error 'db.query("").one<int, std::string_view>()' 'would outlive this temporary Result'
expect_compile_error 'db.query("").first()' 'would outlive this temporary Result'
expect_compile_error 'struct S { std::string_view v; }; db.query("").one<S>()' 'would outlive this temporary Result'
expect_compile_error "db.query(\"\", 'a')" 'cannot be a parameter'
expect_compile_error 'db.submit(apool::Job(), [] {})' 'a callback takes an apool::Result &'
