//! Memory for requests that wait, shared fairly between worlds.
//!
//! A world may hold no more than is still free. One that is flooded so takes half at most, two
//! take a third each, and a quiet world always finds memory.

use std::{hash::Hash, sync::Arc};

use foldhash::HashMap;
use mwa_protocol::WorldName;
use parking_lot::Mutex;

pub struct MemoryPool<World = WorldName>(Arc<Mutex<Balance<World>>>);

struct Balance<World> {
    free: usize,
    held: HashMap<World, usize>,
}

/// Dropping it gives the bytes back.
pub struct Reservation<World: Eq + Hash = WorldName> {
    balance: Arc<Mutex<Balance<World>>>,
    world: World,
    bytes: usize,
}

impl<World: Clone + Eq + Hash> MemoryPool<World> {
    pub fn of(bytes: usize) -> Self {
        Self(Arc::new(Mutex::new(Balance { free: bytes, held: HashMap::default() })))
    }

    pub fn take(&self, world: &World, bytes: usize) -> Option<Reservation<World>> {
        let Balance { free, held } = &mut *self.0.lock();
        let left = free.checked_sub(bytes)?;
        let own = held.entry(world.clone()).or_default();
        if *own > left {
            return None;
        }
        (*own, *free) = (*own + bytes, left);
        Some(Reservation { balance: self.0.clone(), world: world.clone(), bytes })
    }
}

impl<World: Eq + Hash> Drop for Reservation<World> {
    fn drop(&mut self) {
        let Balance { free, held } = &mut *self.balance.lock();
        *free += self.bytes;
        match held.get_mut(&self.world) {
            Some(own) if *own > self.bytes => *own -= self.bytes,
            _ => drop(held.remove(&self.world)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floods_leave_room_for_a_quiet_world_and_give_all_back() {
        let pool: MemoryPool = MemoryPool::of(1200);
        let [one, other, quiet] = ["one", "other", "quiet"].map(|name| name.parse().unwrap());
        let flood = |world| std::iter::from_fn(|| pool.take(world, 1)).collect::<Vec<_>>();
        assert_eq!(flood(&one).len(), 600);
        let both = std::iter::from_fn(|| pool.take(&one, 1).zip(pool.take(&other, 1)));
        let both: Vec<_> = both.collect();
        assert_eq!(both.len(), 400);
        assert!(pool.take(&quiet, 400).is_some() && pool.take(&quiet, 401).is_none());
        drop(both);
        let balance = pool.0.lock();
        assert_eq!((balance.free, balance.held.len()), (1200, 0));
    }
}
