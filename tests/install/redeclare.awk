# Turns a released header into a C11 program that compiles and links only if the current header and
# library still have each of its macros, structs and functions, with the same definition.
#
# The program first uses each name with only the current header included, and then repeats the
# released header. The compiler compares the repeated macros, typedefs and prototypes; structs are
# renamed and compared member by member. Names that match `internal_names` are skipped.

function add_assertion(condition) {
    assertions = assertions "_Static_assert(" condition ", \"the ABI changed\");\n"
}

function emit(line) { declarations = declarations line "\n" }

/^ *\/\*/ { in_comment = 1 }
in_comment { in_comment = !/\*\/$/; next }

/^#define ASYNCPOOL_VERSION_/ { next }

/^[a-z]/ && $0 ~ internal_names { terminator = /\{$/ ? "^}" : ";$" }
terminator { if ($0 ~ terminator) terminator = ""; next }

/^#define / {
    macro = $2
    sub(/\(.*/, "", macro)
    macros = macros "#ifndef " macro "\n#error " macro " was removed\n#endif\n"
}

/^[a-z]/ && match($0, /(pool|result)_[a-z_]+\(/) {
    functions = functions "    (void (*)(void))" substr($0, RSTART, RLENGTH - 1) ",\n"
}

/^typedef struct .* \{$/ {
    current = $3
    released = "struct released_" current
    emit(released " {")
    next
}

current && /^}/ {
    # pool_stats() takes the size as a parameter, so only this struct may grow.
    add_assertion("sizeof(" current ") " (current == "asyncpool_stats" ? ">=" : "==") " sizeof(" released ")")
    emit("};")
    current = ""
    next
}

current && /;$/ {
    member = $NF
    gsub(/^\*+|(\[[0-9]+\])?;$/, "", member)
    add_assertion("offsetof(" current ", " member ") == offsetof(" released ", " member ")")
    add_assertion("__builtin_types_compatible_p(__typeof__(((" current " *)0)->" member "), __typeof__(((" released " *)0)->" member "))")
}

{ emit($0) }

END {
    printf "#include \"asyncpool.h\"\n%svoid (*functions[])(void) = {\n%s};\n", macros, functions
    printf "#undef ASYNCPOOL_H\n%s%sint main(void) { return 0; }\n", declarations, assertions
}
