//! Borrowed keys, and the default hasher.

use std::hash::{BuildHasher, Hash};

use equivalent::Equivalent;

/// A borrowed key that can make an owned `K`, which happens only when a value has to be stored.
///
/// It holds for `K` itself if that is `Clone`, for `str` with `String`, `Arc<str>` or `Box<str>`
/// keys, for slices likewise, and for your own [`Equivalent`] type if it is `Clone + Into<K>`.
#[diagnostic::on_unimplemented(
    message = "a `&{Self}` cannot be turned into a key of type `{K}`",
    note = "a call that may store a value needs a key that is `Clone`, or a borrowed form that converts into it"
)]
pub trait ToKey<K>: Hash + Equivalent<K> {
    /// An owned key that is equivalent to this one.
    fn to_key(&self) -> K;
}

impl<K, Q> ToKey<K> for Q
where
    Q: Hash + Equivalent<K> + ToOwned + ?Sized,
    Q::Owned: Into<K>,
{
    #[inline]
    fn to_key(&self) -> K {
        self.to_owned().into()
    }
}

/// A fast hash with a random seed for each cache. The algorithm may change.
///
/// It is not cryptographic. If attackers choose your keys and can time the cache, build with
/// `.hasher(std::hash::RandomState::new())`.
#[derive(Clone, Debug, Default)]
pub struct DefaultHasher(foldhash::fast::RandomState);

/// The running state of a [`DefaultHasher`].
#[derive(Clone)]
pub struct HashState(foldhash::fast::FoldHasher<'static>);

impl BuildHasher for DefaultHasher {
    type Hasher = HashState;

    #[inline]
    fn build_hasher(&self) -> HashState {
        HashState(self.0.build_hasher())
    }
}

macro_rules! forward_writes {
    ($($write:ident: $type:ty),*) => {$(
        #[inline(always)]
        fn $write(&mut self, input: $type) {
            self.0.$write(input);
        }
    )*};
}

impl std::hash::Hasher for HashState {
    forward_writes!(
        write: &[u8], write_u8: u8, write_u16: u16, write_u32: u32, write_u64: u64,
        write_u128: u128, write_usize: usize
    );

    #[inline(always)]
    fn finish(&self) -> u64 {
        self.0.finish()
    }
}
