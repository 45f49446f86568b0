//! Device times for a program's existing `tracing` spans (feature `tracing`).

mod entered;

use std::fmt;

use tracing_core::{Metadata, Subscriber, span::Id};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

#[cfg(feature = "nvtx")]
use super::nvtx;
use crate::profile::{Counted, Span, current_recorder};
use crate::timeline::{AsTimeline, Timeline};
use entered::{Entered, Entry};

/// A [`Layer`] that gives existing `tracing` spans their device time (feature `tracing`).
///
/// A span around kernel launches sees only how long they took to queue. The layer makes each
/// entry into a span a scope of the installed [`Profiler`](crate::profile::Profiler), which sees
/// how long they took to run.
///
/// ```
/// use gpu_timer::{profile::Profiler, GpuLayer};
/// use tracing_subscriber::prelude::*;
/// # let stream = gpu_timer::Timeline::host();
///
/// tracing_subscriber::registry().with(GpuLayer::new(&stream)).init();
/// let profiler = Profiler::new();
/// let _on = profiler.install();
///
/// tracing::trace_span!("attention").in_scope(|| { /* launch kernels */ });
/// assert_eq!(profiler.report()?.rows()[0].label(), "attention");
/// # Ok::<(), gpu_timer::Error>(())
/// ```
///
/// Each entry into a span, up to its exit, is one profiled [`scope!`](crate::scope!) with the
/// span's name as its label, and like one it never waits. While no profiler is installed the layer
/// makes no driver call and logs nothing. With the feature `nvtx`, each entry under Nsight Systems or
/// Nsight Compute is also an NVTX range, with a profiler or without.
///
/// A span may be entered many times, inside itself, and on several threads at once. An entry that
/// is exited on another thread, as happens to a guard held across an `.await`, has no true time
/// and is [left out](crate::profile::Reason::NotExited).
///
/// Spans and scopes nest in one tree, by what is open on the thread: a span's own `parent:` and its
/// fields play no part. Each poll of an instrumented future is a call, and so is its drop. A span's
/// time is the stream's, with its idle time and other threads' work on it. So one around CPU work
/// alone reads as that work if the stream is idle, and as next to nothing if it is busy.
///
/// Every span costs two events on the stream, so choose the spans with a per-layer filter. If the
/// layer is left out of a run that installs no profiler, the spans stay disabled and cost nothing.
///
/// ```
/// use gpu_timer::GpuLayer;
/// use tracing_subscriber::{filter::Targets, prelude::*};
/// # let stream = gpu_timer::Timeline::host();
///
/// let profile = gpu_timer::init_from_env()?;
/// let models = Targets::new().with_target("candle_transformers", tracing::Level::TRACE);
/// let layer = profile.profiler().map(|_| GpuLayer::new(&stream).with_filter(models));
/// tracing_subscriber::registry().with(layer).init();
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct GpuLayer {
    choose: Box<dyn Fn(&Metadata<'_>) -> Timeline + Send + Sync>,
    entered: Entered,
}

impl GpuLayer {
    /// Times every span on one stream, which the layer keeps alive. Touches no driver.
    pub fn new(on: impl AsTimeline) -> Self {
        let timeline = Timeline::new(on);
        Self::from_fn(move |_| timeline.clone())
    }

    /// Asks `choose` for the stream at each entry, on the entering thread, while a profiler is
    /// installed. Touches no driver.
    ///
    /// This suits a stream that is made after the subscriber, or one for each thread or device.
    ///
    /// ```
    /// use std::sync::{Arc, OnceLock};
    /// use gpu_timer::{cudarc::driver::CudaStream, GpuLayer};
    ///
    /// static STREAM: OnceLock<Arc<CudaStream>> = OnceLock::new();
    /// // Until the stream is set, `None` times spans on the host.
    /// let layer = GpuLayer::from_fn(|_span| STREAM.get());
    /// ```
    pub fn from_fn<T: AsTimeline>(
        choose: impl Fn(&Metadata<'_>) -> T + Send + Sync + 'static,
    ) -> Self {
        Self { choose: Box::new(move |span| Timeline::new(choose(span))), entered: Entered::new() }
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for GpuLayer {
    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        let begin = |recorder| {
            let span = context.metadata(id)?;
            Some(Span::begin(recorder, None, (self.choose)(span), format_args!("{}", span.name())))
        };
        let entry = Entry {
            #[cfg(feature = "nvtx")]
            _range: nvtx::is_attached()
                .then(|| nvtx::Range::push(context.metadata(id)?.name()))
                .flatten(),
            span: current_recorder().and_then(begin),
            _counted: Counted::span(),
        };
        self.entered.enter(id, entry);
    }

    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        self.entered.exit(id);
    }

    fn on_close(&self, id: Id, _: Context<'_, S>) {
        self.entered.close(&id);
    }
}

impl fmt::Debug for GpuLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GpuLayer").finish_non_exhaustive()
    }
}
