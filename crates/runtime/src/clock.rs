//! The time, as all servers on one NATS agree on it.
//!
//! It is NATS's, carried forward by the steady clock between two readings. So a server whose own
//! clock is wrong dates nothing wrongly, and a world keeps its time when it changes servers.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use mwa_protocol::Time;
use parking_lot::Mutex;
use tokio::time::timeout;

/// An answer that takes longer says too little about the time.
const SLOWEST_READING: Duration = Duration::from_millis(400);
/// While the machine's clock is this close it is used, so that the `now` of a client on the same
/// machine is never in the future.
const CLOSE_US: u64 = 500_000;

/// The last reading. None until there is one. Clones share it.
#[derive(Clone, Default)]
pub struct Clock(Arc<Mutex<Option<(Instant, Time)>>>);

impl Clock {
    pub fn now(&self) -> Time {
        let own = Time::now();
        let agreed = self.0.lock().map(|(at, time)| time.plus(at.elapsed()));
        agreed.filter(|agreed| agreed.micros().abs_diff(own.micros()) > CLOSE_US).unwrap_or(own)
    }

    /// Sets it by an answer of NATS, if that comes soon.
    pub async fn set(&self, reading: impl Future<Output = Option<Time>>) {
        let asked = Instant::now();
        if let Ok(Some(time)) = timeout(SLOWEST_READING, reading).await {
            *self.0.lock() = Some((asked + asked.elapsed() / 2, time));
        }
    }
}
