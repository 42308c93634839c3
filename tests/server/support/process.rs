//! Support for tests that measure, limit or inject faults into the whole process.

use std::process::{Child, Command, Output, Stdio};
use std::{env, fs, thread};

const CHILD_VARIABLE: &str = "ASYNCPOOL_TEST_CHILD";

pub fn is_child() -> bool {
    env::var_os(CHILD_VARIABLE).is_some()
}

/// Runs the current test again in a child process, where [`is_child`] returns true. `launcher` is a
/// command that configures that process, such as `env`.
pub fn rerun(launcher: &[&str]) -> Output {
    create_child_command(launcher).output().unwrap()
}

/// Like [`rerun`], but returns the running process, with its standard input and output piped.
pub fn spawn_child(variables: &[(&str, &str)]) -> Child {
    let mut command = create_child_command(&["env"]);
    command
        .envs(variables.iter().copied())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    command.spawn().unwrap()
}

fn create_child_command(launcher: &[&str]) -> Command {
    let current = thread::current();
    let mut command = Command::new(launcher[0]);
    command
        .args(&launcher[1..])
        .arg(env::current_exe().unwrap())
        .args([
            current.name().unwrap(),
            "--exact",
            "--include-ignored",
            "--nocapture",
        ])
        .env(CHILD_VARIABLE, "1")
        // With one arena per thread, the allocator's reserves would dominate the measurement.
        .env("MALLOC_ARENA_MAX", "1");
    command
}

/// Runs `test` in a child process whose data segment is limited to `mebibytes`.
pub fn run_with_memory_limit(mebibytes: usize, test: impl FnOnce()) {
    if is_child() {
        return test();
    }
    expect_child_to_pass(&["prlimit", &format!("--data={}", mebibytes << 20)]);
}

/// Runs `test` in a child process whose pools take every statement to be fast. On a busy machine,
/// the measured times would keep reads out of groups.
pub fn run_without_time_limits(test: impl FnOnce()) {
    if is_child() {
        return test();
    }
    let name = "ASYNCPOOL_DISABLE_SAFEGUARD";
    let others = env::var(name).unwrap_or_default();
    expect_child_to_pass(&["env", &format!("{name}=time_limits,{others}")]);
}

/// Like [`rerun`], but fails if the child does.
pub fn expect_child_to_pass(launcher: &[&str]) {
    let output = rerun(launcher);
    let stdout = String::from_utf8_lossy(&output.stdout);
    print!("{stdout}{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{}", output.status);
    assert!(stdout.contains("1 passed"));
}

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub resident_kib: usize,
    pub thread_count: usize,
    pub descriptor_count: usize,
}

pub fn get_usage() -> Usage {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let parse_field = |name| {
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap();
        line.trim_end_matches("kB").trim().parse().unwrap()
    };
    Usage {
        resident_kib: parse_field("VmRSS:"),
        thread_count: parse_field("Threads:"),
        descriptor_count: fs::read_dir("/proc/self/fd").unwrap().count(),
    }
}
