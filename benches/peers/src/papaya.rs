use herdless_bench_harness::{Adapter, Setup, Shape, Subject, in_any_shape};

use crate::Hasher;

struct Papaya<S: Shape>(papaya::HashMap<S::Key, S::Value, Hasher>);

pub(crate) fn build(setup: &Setup) -> Box<dyn Subject> {
    in_any_shape!(new, setup)
}

fn new<S: Shape>(_: &Setup) -> Papaya<S> {
    // The default, incremental resize can leave reads probing two tables once writes stop.
    let builder = papaya::HashMap::builder().resize_mode(papaya::ResizeMode::Blocking);
    Papaya(builder.hasher(Hasher::default()).build())
}

impl<S: Shape> Adapter<S> for Papaya<S> {
    #[inline(always)]
    fn insert(&self, key: S::Key, value: S::Value) {
        self.0.pin().insert(key, value);
    }

    #[inline(always)]
    fn get(&self, key: &S::Key) -> u64 {
        self.0.pin().get(key).cloned().map_or(0, |value| S::mark(&value))
    }

    #[inline(always)]
    fn pinned(&self, keys: &[S::Key]) -> u64 {
        let map = self.0.pin();
        keys.iter().map(|key| map.get(key).map_or(0, S::mark)).sum()
    }
}
