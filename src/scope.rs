//! `scope!` and its guard.

mod log;
#[cfg(feature = "nvtx")]
mod nvtx;
pub(crate) mod parent;
pub(crate) mod site;
#[cfg(feature = "tracing")]
pub(crate) mod tracing;

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;

use ::log::Level;

#[cfg(feature = "profile")]
use crate::profile::{Counted, Recorder, Span, current_recorder};
use crate::timeline::{AsTimeline, Timeline};
use log::Logged;
use parent::Parent;
use site::Site;

/// Times from here to the end of the enclosing block.
///
/// ```
/// use gpu_timer::scope;
/// # let s = gpu_timer::Timeline::host();
/// # let k = 20;
/// # let name = "fold";
///
/// scope!(&s);                                 // labelled with the function's name
/// scope!(&s, "ntt 2^{k}");                    // a format string, with or without arguments
/// scope!(&s, name);                           // any other `Display` expression
/// scope!(level: log::Level::Info, &s, "msm"); // the default level is Debug
/// # let parent = gpu_timer::Parent::current();
/// scope!(parent: &parent, &s, "column");      // under a scope of another thread: see `Parent`
/// ```
///
/// What happens depends on who listens when the scope begins:
///
/// | Listener | At the end of the block |
/// |---|---|
/// | An installed `Profiler` (feature `profile`) | Hands the span over, and never waits. |
/// | Else `log`, enabled for the level and target | **Waits**, and logs `ntt 2^20: 1.23 ms`. |
/// | Nobody | Nothing. No driver call is made, and neither the stream nor the label is evaluated. |
///
/// With the feature `nvtx`, a scope under Nsight Systems or Nsight Compute is also an NVTX range,
/// whoever else listens. A thread has at most 64 ranges open, and a scope beyond those has none.
///
/// # The log
/// A logged scope drains its stream, which is why the default level is Debug. The target is
/// `gpu_timer::` and then the caller's module path, so `RUST_LOG=gpu_timer=debug` turns on every
/// scope and `RUST_LOG=my_app=debug` none. A time is followed by its timeline's
/// [name](Timeline::named), if it has one, and a host time by ` (host)`. Control
/// characters in a label are escaped.
///
/// A line that the logger calls enabled and then drops, as a `tracing` subscriber may, costs two
/// events and no wait. To find that out, a thread's first scope for a target waits while its line is
/// formatted. If that takes 5 s or fails, the line says `no time yet`, and another follows. After a
/// filter is turned off, one more scope waits.
///
/// `GPU_TIMER_MIN=5ms`, read once, hides shorter scopes from the log. While it is set, every scope
/// that the logger calls enabled waits.
///
/// A scope that fails logs `label: cause` at Warn. During a panic a scope neither waits nor logs.
/// A scope with either end inside a graph capture records nothing there; the first such scope in
/// the process logs a warning.
#[macro_export]
macro_rules! scope {
    (level: $level:expr, parent: $parent:expr, $($rest:tt)*) => {
        $crate::scope!(@ $level, ::core::option::Option::Some(&$parent), $($rest)*);
    };
    (parent: $parent:expr, level: $level:expr, $($rest:tt)*) => {
        $crate::scope!(level: $level, parent: $parent, $($rest)*);
    };
    (parent: $parent:expr, $($rest:tt)*) => {
        $crate::scope!(level: $crate::__private::Level::Debug, parent: $parent, $($rest)*);
    };
    (level: $level:expr, $($rest:tt)*) => {
        $crate::scope!(@ $level, ::core::option::Option::None, $($rest)*);
    };
    (@ $level:expr, $parent:expr, $on:expr $(,)?) => {
        $crate::scope!(@ $level, $parent, $on, {
            fn here() {}
            $crate::__private::function_name(here, ::core::module_path!())
        });
    };
    (@ $level:expr, $parent:expr, $on:expr, $format:literal $(, $($argument:tt)*)?) => {
        $crate::scope!(@ $level, $parent, $on, ::core::format_args!($format $(, $($argument)*)?));
    };
    (@ $level:expr, $parent:expr, $on:expr, $label:expr $(,)?) => {
        let _scope = match $crate::__private::Site::listener(
            &$crate::__private::Site {
                target: ::core::concat!("gpu_timer::", ::core::module_path!()),
                module: ::core::option::Option::Some(::core::module_path!()),
                file: ::core::file!(),
                line: ::core::line!(),
            },
            $level,
        ) {
            ::core::option::Option::Some(listener) => ::core::result::Result::Ok(
                listener.enter($parent, &$on, ::core::format_args!("{}", $label)),
            ),
            ::core::option::Option::None => {
                ::core::result::Result::Err($crate::__private::Presence::begin())
            }
        };
    };
    (@ $($rest:tt)*) => {
        ::core::compile_error!("expected `scope!(level: LEVEL, parent: &parent, &stream, label)`");
    };
    ($on:expr $(, $($label:tt)*)?) => {
        $crate::scope!(level: $crate::__private::Level::Debug, $on $(, $($label)*)?);
    };
}

/// The guard behind [`scope!`], for ending a scope early with `drop`.
///
/// ```
/// # let stream = gpu_timer::Timeline::host();
/// let msm = gpu_timer::Scope::enter(&stream, "msm");
/// // launch kernels
/// drop(msm);
/// ```
///
/// Dropping it **waits** if the scope is logged. It is not `Send`, because across an `.await` it
/// would time other tasks' work:
///
/// ```compile_fail,E0277
/// fn send(_: impl Send) {}
/// send(gpu_timer::Scope::enter(gpu_timer::Timeline::host(), "msm"));
/// ```
#[must_use = "a scope ends when its guard is dropped: bind it with `let _guard = ...`"]
pub struct Scope {
    open: Option<Open>,
    #[cfg(feature = "nvtx")]
    #[expect(dead_code, reason = "it ends as it drops")]
    range: Option<nvtx::Range>,
    _presence: Presence,
}

/// All that there is of a scope that nobody listens to.
pub struct Presence {
    #[cfg(feature = "profile")]
    _counted: Counted,
    not_send: PhantomData<*const ()>,
}

impl Presence {
    /// Comes after the scope's listener has placed it.
    #[inline(always)]
    pub fn begin() -> Self {
        Self {
            #[cfg(feature = "profile")]
            _counted: Counted::new(),
            not_send: PhantomData,
        }
    }
}

#[expect(dead_code, reason = "each does its work as it drops")]
enum Open {
    Logged(Box<Logged>),
    #[cfg(feature = "profile")]
    Profiled(Span),
}

impl Scope {
    /// Begins a scope at level Debug. Does not wait.
    ///
    /// A function cannot see its caller's module, so the log target is `gpu_timer::scope`.
    #[inline]
    #[track_caller]
    pub fn enter(on: impl AsTimeline, label: impl fmt::Display) -> Self {
        let caller = Location::caller();
        let site = Site {
            target: "gpu_timer::scope",
            module: None,
            file: caller.file(),
            line: caller.line(),
        };
        match site.listener(Level::Debug) {
            Some(listener) => listener.enter(None, &on, format_args!("{label}")),
            None => Self::new(None),
        }
    }

    #[inline]
    fn new(open: Option<Open>) -> Self {
        Self {
            open,
            #[cfg(feature = "nvtx")]
            range: None,
            _presence: Presence::begin(),
        }
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").field("listened_to", &self.open.is_some()).finish()
    }
}

/// Whoever will get a scope's reading.
pub struct Listener<'a>(Who<'a>);

enum Who<'a> {
    Log(&'a Site, Level),
    #[cfg(feature = "profile")]
    Profiler(std::sync::Arc<Recorder>),
    #[cfg(feature = "nvtx")]
    NvtxAlone,
}

impl Site {
    /// This is all that a scope costs when nobody listens.
    #[inline(always)]
    pub fn listener(&self, level: Level) -> Option<Listener<'_>> {
        #[cfg(feature = "profile")]
        if let Some(recorder) = current_recorder() {
            return Some(Listener(Who::Profiler(recorder)));
        }
        if log::enabled(self, level) {
            return Some(Listener(Who::Log(self, level)));
        }
        #[cfg(feature = "nvtx")]
        if nvtx::is_attached() {
            return Some(Listener(Who::NvtxAlone));
        }
        None
    }
}

impl Listener<'_> {
    /// Begins the scope.
    pub fn enter(
        self,
        parent: Option<&Parent>,
        on: &impl AsTimeline,
        label: fmt::Arguments<'_>,
    ) -> Scope {
        #[cfg(feature = "nvtx")]
        if nvtx::is_attached() {
            // Formatted once for both listeners.
            let label = crate::output::text::formatted(label);
            let range = nvtx::Range::push(&label);
            return Scope { range, ..self.begin(parent, on, format_args!("{label}")) };
        }
        self.begin(parent, on, label)
    }

    #[inline(always)]
    #[cfg_attr(not(feature = "profile"), expect(unused_variables))]
    fn begin(
        self,
        parent: Option<&Parent>,
        on: &impl AsTimeline,
        label: fmt::Arguments<'_>,
    ) -> Scope {
        Scope::new(match self.0 {
            Who::Log(site, level) => {
                Some(Open::Logged(Box::new(Logged::begin(*site, level, Timeline::new(on), label))))
            }
            #[cfg(feature = "profile")]
            Who::Profiler(recorder) => {
                let parent = parent.map(|parent| &parent.position);
                Some(Open::Profiled(Span::begin(recorder, parent, on, label)))
            }
            #[cfg(feature = "nvtx")]
            Who::NvtxAlone => None,
        })
    }
}
