//! The three ways to time a scope on a device, behind one interface.
//!
//! Each posts its samples to the [inbox](Shared::post), and knows nothing of the others.

mod clock;
mod events;
mod kernels;
mod registry;
mod stamps;

use std::sync::Arc;

pub(crate) use kernels::{Call, Kernels, Launcher, Owner};
pub(crate) use registry::{KnownStream, Registry};

use super::model::{Batch, Kind, Label, Limit, Miss, Settings, Shared};
use crate::backend::StreamRef;
use crate::backend::profile::{Capture, StreamId};
use crate::error::Error;
use crate::output::card::Card;
use crate::output::trace::Track;
use crate::timeline::AsTimeline;

/// None of these is called under a recorder's lock, since the driver can block in any.
trait Source {
    /// What a scope keeps while it is open.
    type Token;

    fn open(&self, on: impl AsTimeline) -> Result<Self::Token, Miss>;
    /// Takes the scope over. Its sample is posted once the device has finished it.
    fn close(&self, token: Self::Token, scope: Closed<'_>) -> Result<(), Miss>;
    /// Waits, asleep, for the scopes that had closed by the host time `until`.
    fn wait(&self, until: i64);
    /// Posts up to [`DRAIN_BATCHES`] of samples that are ready. True if more may be.
    fn drain(&self, how: Drain) -> bool;
}

/// Few enough that the inbox stays small, if the collector merges between drains.
const DRAIN_BATCHES: usize = 16;

/// How hard a source looks for samples. Neither waits.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Drain {
    /// For a scope: by the cheapest polls, and not at all if another thread is there.
    Quick,
    /// For a reader: it is sure to notice a fault.
    Thorough,
}

/// How many thorough drains take all that was ready before the first. More may keep coming.
pub(crate) fn most_drains(settings: &Settings) -> usize {
    let held = settings.limit(Limit::RingSlots).max(settings.limit(Limit::Pending));
    held / (DRAIN_BATCHES * Batch::SIZE) + 2
}

/// Unique in the process: a recorder's number, and the scope's among that recorder's.
pub(crate) type ScopeId = (u64, u64);

/// A scope that has ended.
pub(crate) struct Closed<'a> {
    pub id: ScopeId,
    pub label: Arc<Label>,
    /// Its start and end by the host's clock.
    pub host: [i64; 2],
    /// Its true end is not known, so it gives no sample. It has been counted as left out.
    pub is_abandoned: bool,
    /// The nearest enclosing scope that is timed in the same place. This is part of that one's time.
    pub inside: Option<ScopeId>,
    /// How many scopes are `inside` this one.
    pub children: u32,
    /// In kernel mode.
    pub call: Option<Arc<Call>>,
    /// Its thread's. A replay has no thread, so a captured scope has that of its stream's graphs.
    pub track: &'a Arc<Track>,
}

/// What times a scope.
pub(crate) enum Method {
    /// The host's clock, which the recorder reads anyway.
    Host,
    Events(StreamId),
    /// In a capture.
    Stamps(StreamId),
    /// In kernel mode.
    Kernels {
        kind: Kind,
        /// Its own stream is capturing, so it is its replays that are calls.
        is_captured: bool,
    },
}

impl Method {
    /// Those that need a [`KnownStream`].
    #[inline]
    pub(crate) fn stream(&self) -> Option<&StreamId> {
        if let Self::Events(id) | Self::Stamps(id) = self { Some(id) } else { None }
    }

    #[inline]
    pub(crate) fn kind(&self) -> Kind {
        match self {
            Self::Host => Kind::Host,
            Self::Events(_) => Kind::Device,
            Self::Stamps(_) => Kind::Graph,
            Self::Kernels { kind, .. } => *kind,
        }
    }
}

/// An open scope's [`Source::Token`], with its source.
pub(crate) enum Token {
    /// With its timeline's name.
    Host(Option<Arc<str>>),
    Events(Arc<KnownStream>, events::Token),
    Stamps(Box<(Arc<KnownStream>, stamps::Token)>),
    Kernels,
}

/// One profiler's sources.
pub(crate) struct Sources {
    pub shared: Arc<Shared>,
    /// Those of each context and each stream.
    pub registry: Arc<Registry>,
    /// In kernel mode.
    pub kernels: Option<Arc<Kernels>>,
}

impl Sources {
    pub(crate) fn new(shared: Shared) -> Self {
        let shared = Arc::new(shared);
        let kernels =
            shared.settings.is_kernel_mode.then(|| Arc::new(Kernels::new(shared.clone())));
        Self { registry: Registry::new(shared.clone()), kernels, shared }
    }

    /// Whether kernel mode times the scopes on this stream. It times those on the host too.
    #[inline]
    pub(crate) fn uses_kernels(&self, on: StreamRef<'_>) -> bool {
        self.kernels.is_some() && (on.has_kernel_records() || on.id().is_none())
    }

    #[inline(always)]
    pub(crate) fn method(&self, on: StreamRef<'_>) -> Result<Method, Error> {
        if let Some(kernels) = self.kernels.as_ref().filter(|_| self.uses_kernels(on)) {
            let kind = if on.has_kernel_records() { Kind::Device } else { Kind::Host };
            let is_captured = kernels.latest_capture() > 0 && on.capture() == Ok(Capture::Active);
            return Ok(Method::Kernels { kind, is_captured });
        }
        let Some(id) = on.id() else { return Ok(Method::Host) };
        match on.capture()? {
            Capture::None => Ok(Method::Events(id)),
            Capture::Active => Ok(Method::Stamps(id)),
            Capture::Unusable => Err(Error::Capturing),
        }
    }

    /// Begins to time a scope that puts nothing on a stream.
    #[inline(always)]
    pub(crate) fn open_on_host(&self, method: &Method, on: impl AsTimeline) -> Option<Token> {
        match (&self.kernels, method) {
            (None, _) => Some(Token::Host(on.timeline_ref().name.cloned())),
            (_, Method::Kernels { is_captured: true, .. }) => Some(Token::Kernels),
            (Some(kernels), _) => kernels.open(on).ok().map(|()| Token::Kernels),
        }
    }

    /// Begins to time a scope on a stream. `start` moves past any set-up, which is no part of it.
    #[inline(always)]
    pub(crate) fn open(
        &self,
        method: &Method,
        stream: Arc<KnownStream>,
        on: impl AsTimeline,
        start: &mut i64,
    ) -> Result<Token, Miss> {
        stream.context.device.seen_through(on.timeline_ref().stream);
        if let Method::Stamps(_) = method {
            let token = stream.context.load_stamps()?.ok_or(Error::Capturing)?.open(on)?;
            return Ok(Token::Stamps(Box::new((stream, token))));
        }
        if !stream.queue.is_ready(*start) {
            stream.queue.make_ready(|| _ = self.drain(Drain::Quick))?;
            *start = self.shared.now();
        }
        stream.queue.open(on).map(|token| Token::Events(stream, token))
    }

    /// Does for a skipped scope the set-up of [`open`](Self::open). That takes some ms in a new context,
    /// which the scopes around the first timed one would count.
    #[cold]
    pub(crate) fn warm_up(&self, id: StreamId, on: StreamRef<'_>) -> Result<(), Miss> {
        let stream = self.registry.stream(id, on)?;
        stream.context.device.seen_through(on);
        stream.queue.make_ready(|| _ = self.drain(Drain::Quick))
    }

    #[inline(always)]
    pub(crate) fn close(&self, token: Token, scope: Closed<'_>) -> Result<(), Miss> {
        match token {
            Token::Host(_) => Ok(()),
            Token::Events(stream, token) => stream.queue.close(token, scope),
            Token::Stamps(boxed) => {
                let (stream, token) = *boxed;
                let scope = Closed { track: &stream.graph_track, ..scope };
                stream.context.stamps().map_or(Ok(()), |stamps| stamps.close(token, scope))
            }
            Token::Kernels => {
                self.kernels.as_ref().map_or(Ok(()), |kernels| kernels.close((), scope))
            }
        }
    }

    /// The first GPU that took part.
    pub(crate) fn card(&self) -> Option<Card> {
        let of_kernels = self.kernels.as_ref().and_then(|kernels| kernels.card());
        of_kernels.or_else(|| self.registry.card.get().cloned())
    }

    pub(crate) fn wait(&self) {
        let until = self.shared.now();
        self.kernels.iter().for_each(|kernels| kernels.wait(until));
        self.registry.wait(until);
    }

    pub(crate) fn drain(&self, how: Drain) -> bool {
        self.kernels.as_ref().is_some_and(|kernels| kernels.drain(how)) | self.registry.drain(how)
    }
}
