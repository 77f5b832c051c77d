//! A TCP proxy whose connections a test can cut.

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Line {
    Open,
    /// Connections are closed, new ones too.
    Severed,
    /// Nothing passes and nobody is told. What was sent arrives late, once the line is open.
    Silent,
}

pub struct Proxy {
    pub address: String,
    line: watch::Sender<Line>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    pub fn to(target: String) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let listener = TcpListener::from_std(listener).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (line, state) = watch::channel(Line::Open);
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((caller, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(carry(caller, target.clone(), state.clone()));
            }
        });
        Self { address, line, _task: AbortOnDropHandle::new(task) }
    }

    pub fn set(&self, line: Line) {
        self.line.send_replace(line);
    }
}

async fn carry(mut caller: TcpStream, target: String, mut line: watch::Receiver<Line>) {
    let mut copying = std::pin::pin!(async {
        let mut callee = TcpStream::connect(target).await?;
        caller.set_nodelay(true).and(callee.set_nodelay(true))?;
        copy_bidirectional(&mut caller, &mut callee).await
    });
    loop {
        let state = *line.borrow_and_update();
        if state == Line::Severed {
            return;
        }
        tokio::select! {
            _ = &mut copying, if state == Line::Open => return,
            changed = line.changed() => if changed.is_err() { return },
        }
    }
}
