//! The user's closures, and how a run of them fails.

use std::fmt;
use std::hint::black_box;

use super::size::Size;
use crate::error::Error;

/// One of the closures that [`Bench::compare`](super::Bench::compare) measures. Making it calls
/// nothing and does not wait.
pub struct Case<'a, E> {
    pub(super) label: String,
    pub(super) size: Size,
    steps: Box<Steps<'a, E>>,
}

/// One closure, since the set-up and the work share their state.
type Steps<'a, E> = dyn FnMut(Step<'_>) -> Result<(), E> + 'a;

enum Step<'a> {
    Setup,
    Work { then: &'a mut dyn FnMut() },
}

impl<'a, E> Case<'a, E> {
    /// A closure as for [`Bench::run`](super::Bench::run).
    pub fn new<T>(label: impl Into<String>, mut work: impl FnMut() -> Result<T, E> + 'a) -> Self {
        let steps = Box::new(move |step: Step<'_>| match step {
            Step::Setup => Ok(()),
            Step::Work { then } => work().map(|output| finish(output, then)),
        });
        Self { label: label.into(), size: Size::default(), steps }
    }

    /// Closures as for [`Bench::run_with_setup`](super::Bench::run_with_setup).
    pub fn with_setup<S: ?Sized, T>(
        label: impl Into<String>,
        state: &'a mut S,
        mut setup: impl FnMut(&mut S) -> Result<(), E> + 'a,
        mut work: impl FnMut(&mut S) -> Result<T, E> + 'a,
    ) -> Self {
        let steps = Box::new(move |step: Step<'_>| match step {
            Step::Setup => setup(state),
            Step::Work { then } => work(state).map(|output| finish(output, then)),
        });
        Self { label: label.into(), size: Size::default(), steps }
    }

    /// The bytes that one call of this case moves, in place of [`Bench::bytes`](super::Bench::bytes).
    #[must_use = "this returns the case with its size"]
    pub fn bytes(mut self, bytes: u64) -> Self {
        self.size.bytes = Some(bytes);
        self
    }

    /// The floating-point operations in one call of this case, in place of
    /// [`Bench::flops`](super::Bench::flops).
    #[must_use = "this returns the case with its size"]
    pub fn flops(mut self, flops: u64) -> Self {
        self.size.flops = Some(flops);
        self
    }

    /// The items that one call of this case handles, in place of
    /// [`Bench::items`](super::Bench::items).
    #[must_use = "this returns the case with its size"]
    pub fn items(mut self, items: u64) -> Self {
        self.size.items = Some(items);
        self
    }

    pub(super) fn setup(&mut self) -> Result<(), RunError<E>> {
        (self.steps)(Step::Setup).map_err(RunError::Closure)
    }

    /// Calls `then` after the work, and before dropping what the work gave.
    pub(super) fn work(&mut self, then: &mut dyn FnMut()) -> Result<(), RunError<E>> {
        (self.steps)(Step::Work { then }).map_err(RunError::Closure)
    }
}

fn finish<T>(output: T, then: &mut dyn FnMut()) {
    black_box(&output);
    then();
}

impl<E> fmt::Debug for Case<'_, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Case").field(&self.label).finish()
    }
}

/// Why a benchmark gave no result. It prints as the error inside it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum RunError<E> {
    /// The closure's own error, as it returned it.
    Closure(E),
    /// The measuring failed.
    Timer(Error),
}

impl<E> From<Error> for RunError<E> {
    fn from(error: Error) -> Self {
        Self::Timer(error)
    }
}

impl<E: fmt::Display> fmt::Display for RunError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // With `#`, an `anyhow` error prints its causes too.
            Self::Closure(error) => write!(f, "{error:#}"),
            Self::Timer(error) => error.fmt(f),
        }
    }
}

/// `E` need not be an `Error` itself, because `Box<dyn Error>` and `anyhow::Error` are not. So a
/// closure's error is no `source`: match on [`Closure`](RunError::Closure) to get at it.
impl<E: fmt::Debug + fmt::Display> std::error::Error for RunError<E> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Closure(_) => None,
            Self::Timer(error) => error.source(),
        }
    }
}
