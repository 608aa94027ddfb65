//! What can go wrong.

use std::any::Any;
use std::error::Error;
use std::fmt;
use std::sync::Arc;

/// A setting that the cache cannot work with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    option: &'static str,
    problem: String,
}

impl ConfigError {
    pub(crate) fn new(option: &'static str, problem: impl fmt::Display) -> Self {
        Self { option, problem: problem.to_string() }
    }

    pub(crate) fn unless(
        is_sound: bool,
        option: &'static str,
        problem: impl fmt::Display,
    ) -> Result<(), Self> {
        if is_sound { Ok(()) } else { Err(Self::new(option, problem)) }
    }

    /// The name of the builder method at fault.
    pub fn option(&self) -> &'static str {
        self.option
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {}", self.option, self.problem)
    }
}

impl Error for ConfigError {}

/// Why a loading call has no value to return.
///
/// `?` turns it into `anyhow::Error` or `Box<dyn Error + Send + Sync>`, also when `E` is one of
/// those. `Display` includes the loader's message, and for those two and `io::Error` its chain of
/// sources too. Reach the sources of another error type through [`loader_error`](Self::loader_error).
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoadError<E: ?Sized> {
    /// The loader returned this error, which all callers of that load share.
    Loader(Arc<E>),
    /// The loader panicked, in another caller or in the background.
    Panicked,
    /// `wait_timeout` or `load_timeout` ran out.
    TimedOut,
    /// The load would have exceeded `max_queued_loads`.
    Overloaded,
    /// The loader asked for the key that it was loading, or a listener for one whose load the
    /// listener's own call holds up.
    Recursive,
    /// The bulk loader returned nothing for this key.
    Omitted,
    /// No Tokio runtime was left to run the load.
    Shutdown,
}

/// A load's error with the loader's type erased, since callers of one key may bring different
/// types.
pub(crate) type Failure = LoadError<dyn Any + Send + Sync>;

impl<E: ?Sized> LoadError<E> {
    /// The loader's own error, if that is what this is.
    pub fn loader_error(&self) -> Option<&E> {
        match self {
            Self::Loader(error) => Some(error),
            _ => None,
        }
    }

    fn convert<F: ?Sized>(
        &self,
        loader: impl FnOnce(Arc<E>) -> Option<Arc<F>>,
    ) -> Option<LoadError<F>> {
        Some(match self {
            Self::Loader(error) => LoadError::Loader(loader(Arc::clone(error))?),
            Self::Panicked => LoadError::Panicked,
            Self::TimedOut => LoadError::TimedOut,
            Self::Overloaded => LoadError::Overloaded,
            Self::Recursive => LoadError::Recursive,
            Self::Omitted => LoadError::Omitted,
            Self::Shutdown => LoadError::Shutdown,
        })
    }

    /// The cause in a few words, without the loader's message.
    pub(crate) fn summary(&self) -> &'static str {
        match self {
            Self::Loader(_) => "the loader failed",
            Self::Panicked => "the loader panicked",
            Self::TimedOut => "the load timed out",
            Self::Overloaded => "too many loads are queued",
            Self::Recursive => "the loader asked for the key that it was loading",
            Self::Omitted => "the bulk loader returned nothing for the key",
            Self::Shutdown => "the runtime shut down before the load finished",
        }
    }
}

impl LoadError<dyn Any + Send + Sync> {
    /// The loader's own error, if that is what this is and its type is `E`.
    pub fn downcast_ref<E: 'static>(&self) -> Option<&E> {
        self.loader_error()?.downcast_ref()
    }

    pub(crate) fn from_loader<E: Send + Sync + 'static>(error: E) -> Self {
        Self::Loader(Arc::new(error))
    }

    /// `None` if it holds a loader's error of another type.
    pub(crate) fn downcast<E: Send + Sync + 'static>(&self) -> Option<LoadError<E>> {
        self.convert(|error| error.downcast().ok())
    }
}

impl<E: ?Sized> Clone for LoadError<E> {
    fn clone(&self) -> Self {
        self.convert(Some).expect("`Some` converts every error")
    }
}

impl<E: fmt::Display + 'static> fmt::Display for LoadError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.summary())?;
        // anyhow and eyre print their whole chain for `{:#}`.
        self.loader_error()
            .map_or(Ok(()), |error| write!(f, ": {error:#}").and_then(|()| write_sources(f, error)))
    }
}

/// What `on_load_error` is given. It includes the loader's message if that is a string, an
/// `io::Error` or a boxed error; for other types, use [`downcast_ref`](Self::downcast_ref).
impl fmt::Display for LoadError<dyn Any + Send + Sync> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.summary())?;
        let Some(error) = self.loader_error() else { return Ok(()) };
        let text = self
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(self.downcast_ref::<&str>().copied());
        let message =
            text.map(str::to_owned).or_else(|| as_known_error(error).map(ToString::to_string));
        message.map_or(Ok(()), |message| {
            write!(f, ": {message}").and_then(|()| write_sources(f, error))
        })
    }
}

/// `E` need not be an `Error`, so only types that we can name lead to their sources.
fn as_known_error(error: &dyn Any) -> Option<&dyn Error> {
    let boxed = error.downcast_ref::<Box<dyn Error + Send + Sync>>().map(|boxed| &**boxed as _);
    boxed.or_else(|| error.downcast_ref::<std::io::Error>().map(|error| error as _))
}

fn write_sources(f: &mut fmt::Formatter<'_>, error: &dyn Any) -> fmt::Result {
    std::iter::successors(as_known_error(error).and_then(Error::source), |&cause| cause.source())
        .try_for_each(|cause| write!(f, ": {cause}"))
}

impl<E: fmt::Display + fmt::Debug + 'static> Error for LoadError<E> {}
