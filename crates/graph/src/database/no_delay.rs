//! Keeps statements clear of a stall in the driver. neo4rs sends a message of over 8 KiB in several
//! writes and does not set `TCP_NODELAY`, so the last write can wait 40 ms for an acknowledgement.
//!
//! The driver does not give out its sockets, nor say when it opens one. So the option is set on all
//! of this process's sockets. Those of the server and of NATS have it anyway.

use std::{
    fs,
    os::fd::BorrowedFd,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use socket2::SockRef;

/// A new connection may stall for this long. A look costs a microsecond or two for each open file.
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub(super) fn set_now_and_then() {
    static LAST_LOOK: Mutex<Option<Instant>> = Mutex::new(None);
    let Some(mut last_look) = LAST_LOOK.try_lock() else { return };
    if last_look.is_none_or(|last| last.elapsed() >= LOOK_EVERY) {
        set_on_all_sockets();
        *last_look = Some(Instant::now());
    }
}

fn set_on_all_sockets() {
    let files = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    for number in files.filter_map(|file| file.file_name().to_str()?.parse().ok()) {
        // SAFETY: The number is not -1, and is only passed to one system call. If its file has been
        // closed since, or is no TCP socket, that call fails and changes nothing.
        #[allow(unsafe_code, reason = "the driver owns the socket")]
        let file = unsafe { BorrowedFd::borrow_raw(number) };
        let _ = SockRef::from(&file).set_tcp_nodelay(true);
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    #[test]
    fn a_socket_that_another_owns_gets_the_option() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        assert!(!socket.nodelay().unwrap());
        super::set_on_all_sockets();
        assert!(socket.nodelay().unwrap());
    }
}
