//! Flags that many entries share, so that one store can void them all.

use std::sync::Arc;

use crate::sync::{AtomicBool, SeqCst};

/// A flag that goes from valid to revoked, once.
#[derive(Default)]
pub(crate) struct Mark(AtomicBool);

impl Mark {
    pub(crate) fn revoke(&self) {
        // SeqCst, as in `is_revoked`: calls that begin after this one see it, on any thread.
        self.0.store(true, SeqCst);
    }

    #[inline]
    pub(crate) fn is_revoked(&self) -> bool {
        self.0.load(SeqCst)
    }
}

/// The marks that one entry or load depends on.
#[derive(Clone, Default)]
pub(crate) struct Marks(Option<Arc<[Arc<Mark>]>>);

impl Marks {
    #[inline]
    pub(crate) fn any_revoked(&self) -> bool {
        self.0.as_ref().is_some_and(|marks| marks.iter().any(|mark| mark.is_revoked()))
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

impl FromIterator<Arc<Mark>> for Marks {
    fn from_iter<I: IntoIterator<Item = Arc<Mark>>>(marks: I) -> Self {
        Self(Some(marks.into_iter().collect()).filter(|marks: &Arc<[_]>| !marks.is_empty()))
    }
}
