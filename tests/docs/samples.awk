# Writes the ```c samples of Markdown pages into `output_directory` as C programs.
#
# A sample with a main() is a complete program. The other samples of a page form one program: their
# #include lines and static functions go to file scope, and the remaining statements run in order,
# with an open `pool` in scope (see page.h).

function get_program_path(suffix,    name) {
    name = page
    gsub(/[^A-Za-z0-9]/, "_", name)
    return output_directory "/" name suffix ".c"
}

function write_page_program() {
    if (functions steps != "")
        printf "#include \"page.h\"\n%s\nstatic void run_samples(void) {\n%s}\n", functions, steps > get_program_path("")
    functions = steps = ""
}

function format_line_directive() { return "#line " (FNR + 1) " \"" page "\"\n" }

FNR == 1 { write_page_program(); page = FILENAME }

/^```c\r?$/ { in_sample = 1; sample = file_scope = body = format_line_directive(); next }

!in_sample { next }

/^```/ {
    in_sample = 0
    if (sample ~ /int main\(/) {
        printf "%s", sample > get_program_path("_" FNR)
    } else {
        functions = functions file_scope
        steps = steps "{\n" body "}\ncheck_sample(\"" page ":" FNR "\");\n"
    }
    next
}

{
    gsub(/"mysql:\/\/[^"?]*/, "\"" url)
    sample = sample $0 "\n"
    if (/^static .*\(/) in_function = 1
    # The blank line preserves the line numbers of the other part.
    if (in_function || /^#include/) { file_scope = file_scope $0 "\n"; body = body "\n" }
    else { body = body $0 "\n"; file_scope = file_scope "\n" }
    if (/^}/ || /^static .*[;}]$/) in_function = 0
}

END { write_page_program() }
