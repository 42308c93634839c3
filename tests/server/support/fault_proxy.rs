//! A TCP proxy on loopback that injects network faults.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use memchr::memmem;
use parking_lot::{Condvar, Mutex};

use super::{ms, tls, wait_until};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Request,
    Reply,
}

/// A fault that is injected at a byte offset. The bytes before that offset are forwarded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Forwards everything, and only increments the fault count.
    Pass,
    /// Both ends see the connection close.
    Disconnect,
    /// The server receives the rest of the write, and the connection closes in place of the reply.
    DropReply,
    /// Nothing more is forwarded, not even the end of the stream.
    Stall,
    Delay(Duration),
    /// The client is disconnected, and the rest of its write reaches the server after this delay.
    DeliverAfterDisconnect(Duration),
}

/// Where a fault is injected. It applies to the first connection that matches.
#[derive(Clone, Copy, Debug)]
pub enum Trigger {
    /// At this text in a request.
    Request(&'static str),
    /// At the end of the write that contains this text, so that the server receives all of it.
    AfterRequest(&'static str),
    /// At this text in a reply.
    Reply(&'static str),
    /// After this many more bytes.
    Byte(Direction, usize),
}

/// Inspects, and may modify, each chunk that the proxy reads. It can return an offset and a fault.
pub type Filter = Box<dyn FnMut(Direction, &mut Vec<u8>) -> Option<(usize, Fault)> + Send>;

#[derive(Default)]
struct State {
    targets: Vec<u16>,
    is_paused: bool,
    is_closed: bool,
    requires_eof_packets: bool,
    filter: Option<Filter>,
    fault_count: usize,
    accepted_count: usize,
    connections: Vec<Weak<Connection>>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    resumed: Condvar,
}

pub struct FaultProxy {
    pub port: u16,
    shared: Arc<Shared>,
}

impl FaultProxy {
    pub fn start(target: u16) -> Self {
        Self::new(target, tls::is_tls_enabled())
    }

    /// Starts a proxy that never terminates TLS, for a test that sets `ssl_mode` itself. Faults are
    /// then injected into the encrypted stream.
    pub fn start_passthrough(target: u16) -> Self {
        Self::new(target, false)
    }

    fn new(target: u16, terminates_tls: bool) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let proxy = Self {
            port: listener.local_addr().unwrap().port(),
            shared: Arc::default(),
        };
        proxy.route_to(&[target]);
        let shared = proxy.shared.clone();
        thread::spawn(move || accept_connections(&listener, &shared, terminates_tls));
        proxy
    }

    /// Distributes new connections over the ports `targets`, round-robin.
    pub fn route_to(&self, targets: &[u16]) {
        self.shared.state.lock().targets = targets.into();
    }

    /// Hides the server's `CLIENT_DEPRECATE_EOF` from new connections, as older proxies do.
    pub fn require_eof_packets(&self) {
        self.shared.state.lock().requires_eof_packets = true;
    }

    /// Replaces the current filter or scheduled fault.
    pub fn set_filter(
        &self,
        filter: impl FnMut(Direction, &mut Vec<u8>) -> Option<(usize, Fault)> + Send + 'static,
    ) {
        self.shared.state.lock().filter = Some(Box::new(filter));
    }

    pub fn clear_filter(&self) {
        self.shared.state.lock().filter = None;
    }

    pub fn schedule_fault(&self, trigger: Trigger, fault: Fault) {
        self.schedule_faults([(trigger, fault)]);
    }

    /// Schedules `faults` in sequence: each becomes active after the previous one was injected.
    pub fn schedule_faults(
        &self,
        faults: impl IntoIterator<Item = (Trigger, Fault), IntoIter: Send + 'static>,
    ) {
        let mut faults = faults.into_iter().peekable();
        self.set_filter(move |direction, bytes| {
            let offset = match (&mut faults.peek_mut()?.0, direction) {
                (Trigger::Request(text), Direction::Request)
                | (Trigger::Reply(text), Direction::Reply) => memmem::find(bytes, text.as_bytes())?,
                (Trigger::AfterRequest(text), Direction::Request) => {
                    memmem::find(bytes, text.as_bytes()).map(|_| bytes.len())?
                }
                (Trigger::Byte(trigger_direction, remaining_bytes), _)
                    if *trigger_direction == direction =>
                {
                    if *remaining_bytes >= bytes.len() {
                        *remaining_bytes -= bytes.len();
                        return None;
                    }
                    *remaining_bytes
                }
                _ => return None,
            };
            Some((offset, faults.next()?.1))
        });
    }

    /// The number of faults injected so far.
    pub fn fault_count(&self) -> usize {
        self.shared.state.lock().fault_count
    }

    #[track_caller]
    pub fn wait_for_faults(&self, count: usize) {
        wait_until("the fault is injected", || self.fault_count() >= count);
    }

    /// The number of client connections accepted so far.
    pub fn accepted_count(&self) -> usize {
        self.shared.state.lock().accepted_count
    }

    /// Suspends forwarding on all connections, including new ones.
    pub fn pause(&self) {
        self.shared.state.lock().is_paused = true;
    }

    pub fn resume(&self) {
        self.shared.state.lock().is_paused = false;
        self.shared.resumed.notify_all();
    }

    pub fn disconnect_all(&self) {
        self.get_connections()
            .iter()
            .for_each(|connection| connection.disconnect());
    }

    /// Closes the connections that [`Fault::Stall`] has left open.
    pub fn disconnect_stalled(&self) {
        let connections = self.get_connections();
        connections
            .iter()
            .filter(|c| c.is_stalled.load(SeqCst))
            .for_each(|c| c.disconnect());
    }

    fn get_connections(&self) -> Vec<Arc<Connection>> {
        self.shared
            .state
            .lock()
            .connections
            .iter()
            .filter_map(Weak::upgrade)
            .collect()
    }
}

impl Drop for FaultProxy {
    fn drop(&mut self) {
        self.shared.state.lock().is_closed = true;
        self.disconnect_all();
        self.resume();
        // Unblocks the accepting thread.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

fn accept_connections(listener: &TcpListener, shared: &Arc<Shared>, terminates_tls: bool) {
    for client in listener.incoming().flatten() {
        let mut state = shared.state.lock();
        if state.is_closed {
            return;
        }
        state.accepted_count += 1;
        let target = state.targets[state.accepted_count % state.targets.len()];
        let Ok(server) = TcpStream::connect((Ipv4Addr::LOCALHOST, target)) else {
            continue;
        };
        let client = match terminates_tls {
            true => tls::terminate_tls(client),
            false => client,
        };
        let _ = (client.set_nodelay(true), server.set_nodelay(true));
        let connection = Arc::new(Connection {
            client,
            server,
            is_stalled: false.into(),
            drops_next_reply: false.into(),
        });
        state.connections.retain(|other| other.strong_count() > 0);
        state.connections.push(Arc::downgrade(&connection));
        for direction in [Direction::Request, Direction::Reply] {
            let (connection, shared) = (connection.clone(), shared.clone());
            thread::spawn(move || connection.forward(direction, &shared));
        }
    }
}

struct Connection {
    client: TcpStream,
    server: TcpStream,
    is_stalled: AtomicBool,
    /// Whether the connection closes in place of the next reply.
    drops_next_reply: AtomicBool,
}

impl Connection {
    fn disconnect(&self) {
        let _ = self.client.shutdown(Shutdown::Both);
        let _ = self.server.shutdown(Shutdown::Both);
    }

    /// The delay lets the server finish the commands that it has received.
    fn disconnect_after_delay(&self) {
        thread::sleep(ms(10));
        self.disconnect();
    }

    fn forward(&self, direction: Direction, shared: &Shared) {
        let (mut from, mut to) = match direction {
            Direction::Request => (&self.client, &self.server),
            Direction::Reply => (&self.server, &self.client),
        };
        let mut buffer = vec![0; 1 << 16];
        let mut is_handshake = direction == Direction::Reply;
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            let mut state = shared.state.lock();
            shared
                .resumed
                .wait_while(&mut state, |state| state.is_paused);
            match (length, self.is_stalled.load(SeqCst)) {
                (0, true) => return,
                (0, false) => return self.disconnect(),
                (_, true) => continue,
                (_, false) => {}
            }
            if direction == Direction::Reply && self.drops_next_reply.load(SeqCst) {
                drop(state);
                return self.disconnect_after_delay();
            }
            let mut bytes = buffer[..length].to_vec();
            if std::mem::take(&mut is_handshake) && state.requires_eof_packets {
                // The highest byte of the capabilities is 20 bytes after the end of the version.
                let version_end = 5 + memchr::memchr(0, &bytes[5..]).unwrap();
                bytes[version_end + 20] &= !1;
            }
            let injected_fault = state
                .filter
                .as_mut()
                .and_then(|filter| filter(direction, &mut bytes));
            state.fault_count += usize::from(injected_fault.is_some());
            drop(state);

            let Some((offset, fault)) = injected_fault else {
                let _ = to.write_all(&bytes);
                continue;
            };
            let (before, rest) = bytes.split_at(offset);
            self.drops_next_reply
                .fetch_or(fault == Fault::DropReply, SeqCst);
            self.is_stalled.fetch_or(
                matches!(fault, Fault::Stall | Fault::DeliverAfterDisconnect(_)),
                SeqCst,
            );
            let _ = to.write_all(before);
            match (fault, direction) {
                (Fault::Stall, _) => {}
                (Fault::Disconnect, _) | (Fault::DropReply, Direction::Reply) => {
                    return self.disconnect();
                }
                (Fault::Pass, _) | (Fault::DropReply, Direction::Request) => {
                    drop(to.write_all(rest))
                }
                (Fault::Delay(delay), _) => {
                    thread::sleep(delay);
                    let _ = to.write_all(rest);
                }
                (Fault::DeliverAfterDisconnect(delay), _) => {
                    let _ = self.client.shutdown(Shutdown::Both);
                    thread::sleep(delay);
                    let _ = to.write_all(rest);
                    return self.disconnect_after_delay();
                }
            }
        }
    }
}
