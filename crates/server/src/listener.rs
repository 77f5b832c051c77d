//! Accepts connections that send small answers at once and never wait for ever on their client.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::time::Duration;

use axum::body::Bytes;
use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};
use tokio::io::{Join, join};
use tokio::net::TcpListener;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio_io_timeout::TimeoutWriter;
use tokio_util::io::{ReaderStream, StreamReader};

/// A connection outlasts a stall, so that a client that wakes up finds why its WebSocket closed.
const STALLS_BEFORE_HANGING_UP: u32 = 3;
/// Each connection is an open file, and a shell often allows only 256 or 1,024 of those.
const OPEN_FILES: rlim_t = 65_536;

/// A read that fills hyper's first buffer of 8 KiB makes it grow, up to 400 KB for each connection.
const READ_BYTES: usize = 8000;

type Reader = StreamReader<ReaderStream<OwnedReadHalf>, Bytes>;

pub(crate) struct Listener {
    listener: TcpListener,
    write_timeout: Duration,
}

impl Listener {
    pub(crate) fn new(listener: TcpListener, stall: Duration) -> Self {
        if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
            // Where the system refuses, the server works within the limit that it has.
            let _ = setrlimit(Resource::RLIMIT_NOFILE, OPEN_FILES.max(soft).min(hard), hard);
        }
        Self { listener, write_timeout: stall * STALLS_BEFORE_HANGING_UP }
    }
}

impl axum::serve::Listener for Listener {
    type Io = Join<Reader, Pin<Box<TimeoutWriter<OwnedWriteHalf>>>>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        let (stream, address) = axum::serve::Listener::accept(&mut self.listener).await;
        // This fails only on a connection that is already dead, which the first read reports.
        let _ = stream.set_nodelay(true);
        let (reader, writer) = stream.into_split();
        let reader = StreamReader::new(ReaderStream::with_capacity(reader, READ_BYTES));
        let mut writer = TimeoutWriter::new(writer);
        writer.set_timeout(Some(self.write_timeout));
        (join(reader, Box::pin(writer)), address)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}
