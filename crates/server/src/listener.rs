//! Accepts connections that send small answers at once and never wait for ever on their client.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio_io_timeout::TimeoutWriter;

/// A connection outlasts a stall, so that a client that wakes up finds why its WebSocket closed.
const STALLS_BEFORE_HANGING_UP: u32 = 3;

pub(crate) struct Listener {
    listener: TcpListener,
    write_timeout: Duration,
}

impl Listener {
    pub(crate) fn new(listener: TcpListener, stall: Duration) -> Self {
        Self { listener, write_timeout: stall * STALLS_BEFORE_HANGING_UP }
    }
}

impl axum::serve::Listener for Listener {
    type Io = Pin<Box<TimeoutWriter<TcpStream>>>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        let (stream, address) = axum::serve::Listener::accept(&mut self.listener).await;
        // This fails only on a connection that is already dead, which the first read reports.
        let _ = stream.set_nodelay(true);
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(self.write_timeout));
        (Box::pin(stream), address)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}
