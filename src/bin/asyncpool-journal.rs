//! Lists, shows, exports, replays and discards journals. See docs/journal.md.

fn main() -> std::process::ExitCode {
    asyncpool::journal_command::run_command(std::env::args_os().skip(1).collect())
}
