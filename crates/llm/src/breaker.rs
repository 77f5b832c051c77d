//! The circuit breaker, which leaves a failing model alone for a while.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const FAILURES_TO_OPEN: u32 = 5;
const REST: Duration = Duration::from_secs(30);
const LONGEST_REST: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub(crate) struct Breaker(Mutex<State>);

#[derive(Default)]
struct State {
    failures: u32,
    open_until: Option<Instant>,
}

impl Breaker {
    /// After a rest one request is let through, and its success closes the breaker.
    pub fn admit(&self) -> Result<(), String> {
        let (mut state, now) = (self.0.lock(), Instant::now());
        match &mut state.open_until {
            Some(until) if *until > now => {
                let seconds = (*until - now).as_secs() + 1;
                return Err(format!("not asked for another {seconds} s, as it has been failing"));
            }
            Some(until) => *until = now + REST,
            None => {}
        }
        Ok(())
    }

    pub fn succeeded(&self) {
        *self.0.lock() = State::default();
    }

    pub fn failed(&self) {
        let mut state = self.0.lock();
        state.failures = state.failures.saturating_add(1);
        if state.failures >= FAILURES_TO_OPEN {
            state.open_until = state.open_until.max(Some(Instant::now() + REST));
        }
    }

    pub fn open_for(&self, rest: Duration) {
        self.0.lock().open_until = Some(Instant::now() + rest.min(LONGEST_REST));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_rest_one_request_tries_and_its_success_closes_the_breaker() {
        let breaker = Breaker::default();
        breaker.open_for(Duration::ZERO);
        assert!(breaker.admit().is_ok());
        assert!(breaker.admit().is_err());
        breaker.succeeded();
        assert!(breaker.admit().is_ok() && breaker.admit().is_ok());
    }
}
