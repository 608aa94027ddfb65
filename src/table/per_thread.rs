//! One value for each thread, owned by the cache and not by the thread.

use super::once_box::OnceBox;
use super::try_lock::{Held, TryLock};
use crate::sync::{Padded, known_thread_index, thread_index};

const NEAR: usize = if cfg!(loom) { 3 } else { 64 };
const BRANCHES: usize = 4;

/// Values are made on first use. A thread that exits leaves its value to the next new thread.
pub(crate) struct PerThread<T> {
    near: [OnceBox<Padded<T>>; NEAR],
    far: OnceBox<[PerThread<T>; BRANCHES]>,
}

impl<T> Default for PerThread<T> {
    fn default() -> Self {
        Self { near: std::array::from_fn(|_| OnceBox::default()), far: OnceBox::default() }
    }
}

impl<T: Default> PerThread<T> {
    /// The calling thread's value.
    #[inline]
    pub(crate) fn own(&self) -> &T {
        match self.near.get(known_thread_index()).and_then(OnceBox::get) {
            Some(value) => value,
            None => self.own_first_or_far(),
        }
    }

    #[cold]
    fn own_first_or_far(&self) -> &T {
        self.at(thread_index())
    }

    fn at(&self, index: usize) -> &T {
        match index.checked_sub(NEAR) {
            None => self.near[index].get_or_init(Padded::default),
            Some(rest) => {
                self.far.get_or_init(Default::default)[rest % BRANCHES].at(rest / BRANCHES)
            }
        }
    }

    pub(crate) fn for_each<'a>(&'a self, visit: &mut impl FnMut(&'a T)) {
        self.near.iter().filter_map(OnceBox::get).for_each(|value| visit(value));
        self.far.get().into_iter().flatten().for_each(|branch| branch.for_each(visit));
    }

    /// The values take turns as `turn` counts up.
    pub(crate) fn by_turn(&self, turn: u64) -> Option<&T> {
        let mut count = 0;
        self.for_each(&mut |_| count += 1);
        let wanted = turn.checked_rem(count)?;
        let (mut position, mut chosen) = (0, None);
        self.for_each(&mut |value| {
            if position == wanted {
                chosen = Some(value);
            }
            position += 1;
        });
        chosen
    }
}

impl<T: Default> PerThread<TryLock<T>> {
    /// The calling thread's value or, while a helper or an outer call holds that, another.
    #[inline]
    pub(crate) fn lock_own(&self) -> Held<'_, T> {
        self.own().try_lock().unwrap_or_else(|| self.lock_spare())
    }

    #[cold]
    fn lock_spare(&self) -> Held<'_, T> {
        let mut index = thread_index();
        loop {
            index += 1;
            if let Some(held) = self.at(index).try_lock() {
                return held;
            }
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::sync::{AtomicU64, Relaxed};

    #[test]
    fn every_index_has_a_value_of_its_own() {
        let values = PerThread::<AtomicU64>::default();
        for index in 0..2_000 {
            values.at(index).fetch_add(1, Relaxed);
        }
        let mut seen = Vec::new();
        values.for_each(&mut |value| seen.push(value.load(Relaxed)));
        assert_eq!(seen, [1; 2_000]);
    }
}
