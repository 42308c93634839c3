# Turns docs/cpp.md into one program. Its first C++ sample is a whole program; each later one is a
# function body, which gets its own pool. A sample may start with definitions, which go to file
# scope. The SQL sample sets up the tables.

function format_line_directive(line) { return "#line " line " \"" FILENAME "\"" }

BEGIN {
    print "#include <ranges>"
    # After #line, GCC takes a coroutine with a lambda to be in a header.
    print "#pragma GCC diagnostic ignored \"-Wsubobject-linkage\""
}

/^```/ && language {
    if (language == "cpp")
        print count == 1 ? "#undef main" : "db.close(); }"
    language = ""
    next
}
/^```sql$/ { language = "sql"; next }
/^```cpp$/ {
    language = "cpp"
    is_file_scope = ++count > 1
    print is_file_scope ? "using namespace std::chrono_literals;" : "#define main first_sample"
    print format_line_directive(NR + 1)
    next
}
language == "cpp" && is_file_scope && !/^(static |template |struct | |}|$)/ {
    is_file_scope = 0
    print "static void sample_" count "([[maybe_unused]] const char *url) { apool::Pool db(url);"
    print format_line_directive(NR)
    calls = calls "sample_" count "(argv[1]);\n"
}
language == "cpp" { print }
language == "sql" { setup = setup "apool::Pool(argv[1]).execute(\"" $0 "\");\n" }

END { print "int main(int argc, char **argv) {\n" setup "first_sample(argc, argv);\n" calls "}" }
