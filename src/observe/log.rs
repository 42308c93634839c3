//! The log. Entries are queued for the host, unless its hook may run on any thread.

use std::{cell::Cell, collections::VecDeque, sync::Arc, thread, time::Duration};

use parking_lot::Mutex;

use super::Notifier;
use crate::error::{Error, ErrorKind, Result};

const MAX_PENDING_ENTRIES: usize = 10_000;

#[derive(Clone, Copy)]
pub enum Level {
    Info,
    Warning,
    Error,
}

#[derive(Clone, Copy)]
pub enum Event {
    Notice,
    JobFailed,
    Up,
    Down,
    ReadOnly,
    SlowQuery,
    QueueHigh,
    BlockingOnPollThread,
    CheckoutHeld,
    CloseProgress,
}

pub struct LogEntry {
    pub level: Level,
    pub event: Event,
    pub message: String,
    pub error: Option<Error>,
    /// Whether the failed statement was a prepared statement.
    pub prepared: bool,
    /// Dropped when the host has read the entry, or at once if the host does not read the log.
    pub receipt: Option<Arc<dyn Send + Sync>>,
}

impl LogEntry {
    pub fn new(level: Level, event: Event, message: impl Into<String>) -> Self {
        Self {
            level,
            event,
            message: message.into(),
            error: None,
            prepared: false,
            receipt: None,
        }
    }
}

#[derive(Clone)]
pub struct LogHook {
    pub any_thread: bool,
    pub call: Arc<dyn Fn(&LogEntry) + Send + Sync>,
}

pub struct Log {
    pool_name: String,
    notifier: Arc<Notifier>,
    state: Mutex<LogState>,
}

#[derive(Default)]
struct LogState {
    pending: VecDeque<LogEntry>,
    dropped_count: u64,
    hook: Option<LogHook>,
    is_pulled: bool,
}

impl LogState {
    /// Without a consumer, pending entries must not keep the notifier signaled.
    fn has_consumer(&self) -> bool {
        self.is_pulled || self.hook.is_some()
    }
}

thread_local! {
    static IN_HOOK: Cell<bool> = const { Cell::new(false) };
}

/// Rejects a call that could deadlock, since a hook may be running on a worker.
pub fn reject_in_log_hook(caller: &str) -> Result<()> {
    if IN_HOOK.get() {
        return Err(Error::new(
            ErrorKind::Misuse,
            format!("{caller} was called inside the log callback"),
        ));
    }
    Ok(())
}

impl Log {
    pub fn new(pool_name: String, notifier: Arc<Notifier>) -> Self {
        Self {
            pool_name,
            notifier,
            state: Mutex::default(),
        }
    }

    /// Call with no lock held: it may run the host's hook.
    pub fn write_entry(&self, level: Level, event: Event, message: impl Into<String>) {
        self.write(LogEntry::new(level, event, message));
    }

    pub fn write(&self, mut entry: LogEntry) {
        entry.message = self.format_line(&entry.message);
        let mut state = self.state.lock();
        // Entries written from inside the hook are queued until it returns, so it never recurses.
        if let Some(hook) = state
            .hook
            .clone()
            .filter(|hook| hook.any_thread && !IN_HOOK.get())
        {
            drop(state);
            call_hook(&hook, &entry);
            drop(hook);
            return self.flush(|| false);
        }
        if !state.has_consumer() {
            entry.receipt = None;
        }
        if state.pending.len() < MAX_PENDING_ENTRIES {
            state.pending.push_back(entry);
        } else {
            state.dropped_count += 1;
        }
        if state.has_consumer() {
            drop(state);
            self.notifier.notify();
        }
    }

    /// Adds the pool name and escapes control characters, which prevents log injection.
    fn format_line(&self, message: &str) -> String {
        let mut line = format!("{}: ", self.pool_name);
        for character in message.chars() {
            if character.is_control() {
                line.extend(character.escape_default());
            } else {
                line.push(character);
            }
        }
        line
    }

    fn pop_entry(&self, state: &mut LogState) -> Option<LogEntry> {
        state.pending.pop_front().or_else(|| {
            let dropped_count = std::mem::take(&mut state.dropped_count);
            let message = || {
                self.format_line(&format!(
                    "{dropped_count} log entries were dropped because the log was not read"
                ))
            };
            (dropped_count > 0).then(|| LogEntry::new(Level::Error, Event::Notice, message()))
        })
    }

    pub fn pull(&self) -> Option<LogEntry> {
        let mut state = self.state.lock();
        state.is_pulled = true;
        self.pop_entry(&mut state)
    }

    /// Passes the currently pending entries to the hook, until `is_expired` returns true.
    pub fn flush(&self, is_expired: impl Fn() -> bool) {
        let pending = self.state.lock().pending.len();
        for _ in 0..=pending {
            let mut state = self.state.lock();
            let Some((entry, hook)) = state
                .hook
                .clone()
                .and_then(|hook| Some((self.pop_entry(&mut state)?, hook)))
            else {
                return;
            };
            drop(state);
            call_hook(&hook, &entry);
            if is_expired() {
                return;
            }
        }
    }

    pub fn has_pending(&self) -> bool {
        let state = self.state.lock();
        state.has_consumer() && (!state.pending.is_empty() || state.dropped_count > 0)
    }

    pub fn set_hook(&self, hook: Option<LogHook>) -> Result<()> {
        reject_in_log_hook("pool_set_log")?;
        let runs_on_any_thread = hook.as_ref().is_some_and(|hook| hook.any_thread);
        let previous = std::mem::replace(&mut self.state.lock().hook, hook);
        // The host may free the previous hook's data as soon as this returns.
        while previous
            .as_ref()
            .is_some_and(|previous| Arc::strong_count(&previous.call) > 1)
        {
            thread::sleep(Duration::from_micros(100));
        }
        if runs_on_any_thread {
            self.flush(|| false);
        } else if self.has_pending() {
            self.notifier.notify();
        }
        Ok(())
    }
}

fn call_hook(hook: &LogHook, entry: &LogEntry) {
    let was_in_hook = IN_HOOK.replace(true);
    (hook.call)(entry);
    IN_HOOK.set(was_in_hook);
}
