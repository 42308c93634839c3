//! Tests of the pool's guarantees through the C API, against real servers and injected network
//! faults.
//!
//! `make test-faults` runs them; `make chaos` and `make test-cluster` run the ignored tests.

mod support;

mod authentication;
mod batching;
mod batching_transparency;
mod bit_columns;
mod cancellation;
mod chaos;
mod charset;
mod cluster;
mod connection_loss;
mod credentials;
mod deadlocks;
mod differential;
mod expected_row_counts;
mod failures;
mod generated_ids;
mod insert_ids;
mod interactive_transactions;
mod journal;
mod journal_flush;
mod kills;
mod labels;
mod limits;
mod lock_waits;
mod locking_reads;
mod login_versions;
mod lone_writes;
mod malformed_replies;
mod marker;
mod option_forms;
mod outages;
mod pipeline_modes;
mod proxies;
mod read_only;
mod read_write_split;
mod restore;
mod schema_changes;
mod scripts;
mod server_options;
mod session_state;
mod sessions;
mod settings;
mod shutdown;
mod statement_cache;
mod statements;
mod timeouts;
mod tls;
