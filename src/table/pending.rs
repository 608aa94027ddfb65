//! The node that stands in a key's slot while its value is being loaded.

use super::entry::Entry;
use super::hash::Ident;

/// `P` is the state of the load, which the table never looks at.
#[repr(align(8))]
pub(crate) struct Pending<K, V, P> {
    pub(super) ident: Ident,
    /// The entry that is being refreshed. The slot owns that reference, not this node: the pointer
    /// is good only when reached through a word whose *refreshing* bit is set.
    pub(super) previous: *mut Entry<K, V>,
    pub key: K,
    pub state: P,
}

// SAFETY: the pointer is never written after construction, and is followed only on a slot's
// behalf. The other fields have these bounds.
unsafe impl<K: Send, V, P: Send> Send for Pending<K, V, P> {}
// SAFETY: as for `Send`.
unsafe impl<K: Sync, V, P: Sync> Sync for Pending<K, V, P> {}

impl<K, V, P> Pending<K, V, P> {
    #[inline]
    pub(crate) fn ident(&self) -> Ident {
        self.ident
    }
}
