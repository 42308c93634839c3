//! Distinguishes a slow statement from a dead connection, by querying the server on a second one.

use std::time::Instant;

use super::{ReplyCollector, server_info::SERVER_IDENTITY};
use crate::{
    client::{Client, Peer, PipelineMode, Request, StalledConnection, is_unreachable, log_in},
    context::Context,
};

/// Blocks for up to a few times `connect_timeout`.
pub fn check_stalled_connection(context: &Context, connection: StalledConnection) {
    let is_alive = is_executing(context, &connection.peer);
    connection.finish_check(is_alive);
}

/// Returns true if the server does not reveal the session's state: aborting a running ALTER costs
/// more than waiting for the deadline of a dead connection.
fn is_executing(context: &Context, peer: &Peer) -> bool {
    let config = &context.config;
    let login = match log_in(
        config,
        &context.credentials,
        &config.endpoints[peer.endpoint],
    ) {
        Ok(login) => login,
        Err(error) => return !is_unreachable(&error),
    };
    // A session that is blocked on the network is not executing. While it runs another account's
    // stored program its process list row may be hidden, but its named lock is visible.
    let (id, lock) = (peer.connection_id, &peer.lock);
    let sql = format!(
        "SELECT {SERVER_IDENTITY}, IFNULL(MAX(COMMAND <> 'Sleep' AND IFNULL(STATE, '') NOT IN \
         ('Writing to net', 'Sending to client', 'Reading from net', 'Receiving from client')), \
         IS_USED_LOCK('{lock}') <=> {id}) FROM information_schema.PROCESSLIST WHERE ID = {id}"
    );
    // Inside a transaction, a proxy that splits reads from writes sends the query to the primary.
    let requests = ["START TRANSACTION", &sql].map(Request::text);
    let mut replies = ReplyCollector::default();
    let monitor = context.monitors.create_monitor();
    monitor.attach(Some(login.socket.clone()));
    let deadline = Instant::now() + config.connect_timeout;
    let result = monitor.run_monitored(&context.monitors, Some(deadline), || {
        Client::open(login, PipelineMode::OneAtATime)?.execute_commands(&requests, &mut replies)
    });
    if result.is_err() {
        return false;
    }
    match &replies.0.remove(1).into_text_rows().concat()[..] {
        // Behind a load balancer, another server may have replied.
        [server, is_executing] => *server != peer.server || is_executing != "0",
        _ => true,
    }
}
