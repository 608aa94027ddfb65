//! Hashers that force the table's rare paths.

use std::hash::{BuildHasher, Hasher};

/// Undoes the multiplication with which the table mixes a hash, so that we choose its bits.
const UNMIX: u64 = 0xf1de_83e1_9937_733d;

/// How integer keys fall on the table.
#[derive(Clone, Copy, Debug)]
pub enum Spread {
    /// Over all shards, as with a good hasher.
    Even,
    /// In one shard, which few keys then grow and shrink.
    OneShard,
    /// In one shard and one home group, with different tag bytes, so that groups overflow.
    OneGroup,
    /// In one shard, on four hashes.
    FourHashes,
    /// On one hash: only `Eq` tells keys apart.
    OneHash,
}

impl Spread {
    /// Every kind.
    pub const ALL: [Self; 5] =
        [Self::Even, Self::OneShard, Self::OneGroup, Self::FourHashes, Self::OneHash];
}

impl BuildHasher for Spread {
    type Hasher = SpreadHasher;

    #[inline]
    fn build_hasher(&self) -> SpreadHasher {
        SpreadHasher { spread: *self, key: 0 }
    }
}

/// The running state of a [`Spread`].
pub struct SpreadHasher {
    spread: Spread,
    key: u64,
}

impl Hasher for SpreadHasher {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.key = bytes.iter().rev().fold(self.key, |key, &byte| key << 8 | u64::from(byte));
    }

    #[inline]
    fn finish(&self) -> u64 {
        let scatter = |key| fastrand::Rng::with_seed(key).u64(..);
        let bits = match self.spread {
            Spread::Even => scatter(self.key),
            Spread::OneShard => scatter(self.key) >> 8,
            Spread::OneGroup => self.key << 16,
            Spread::FourHashes => scatter(self.key % 4) >> 8,
            Spread::OneHash => 0,
        };
        bits.wrapping_mul(UNMIX)
    }
}
