//! One profiled scope, from its beginning to its end.

use std::fmt::{self, Write};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::graphs::Stamped;
use super::ledger::Miss;
use super::nesting::{self, Family, Parent};
use super::queue::{Begun, Queue};
use super::tree::{Account, Node};
use super::{Kind, Limit, State};
use crate::backend::StreamRef;
use crate::backend::cuda::capture::Capture;
use crate::backend::cuda::stream::refuse_capture;
use crate::error::{Error, Result};
use crate::output::trace::{Interval, Slice};
use crate::timeline::{Timeline, TimelineRef};

pub(crate) struct Span {
    frame: Option<u64>,
    timed: Option<(Arc<Node>, Timing)>,
    timeline: Timeline,
    state: Arc<State>,
}

enum Timing {
    Host { start: i64 },
    Events(Arc<Queue>, Begun),
    Stamps(Arc<Queue>, Stamped),
}

impl Span {
    pub(crate) fn begin(state: Arc<State>, timeline: Timeline, label: fmt::Arguments<'_>) -> Self {
        let mut span = Self { frame: None, timed: None, timeline, state };
        if let Err(miss) = span.open(label) {
            span.state.ledger.miss(miss);
        }
        span
    }

    /// Ends the scope with no reading, where its true end is not known.
    #[cfg(feature = "tracing")]
    pub(crate) fn abandon(mut self) {
        if self.timed.take().is_some() {
            self.state.ledger.count(super::Reason::NotExited, 1);
        }
    }

    fn open(&mut self, label: fmt::Arguments<'_>) -> Result<(), Miss> {
        let (state, place) = (&self.state, self.timeline.as_ref());
        let kind = match place.stream {
            StreamRef::Host(_) => Kind::Host,
            StreamRef::Cuda(stream) => match refuse_capture(stream) {
                Err(Error::Capturing) => Kind::Graph,
                other => other.map(|()| Kind::Device)?,
            },
            #[cfg(feature = "opencl")]
            StreamRef::OpenCl(_) => Kind::Device,
        };
        let family = Family::new(state, kind);

        let parent = match nesting::with(|thread| thread.parent(family)).flatten() {
            None => None,
            Some(Parent::NotSampled) => return Ok(()),
            Some(Parent::Unlabelled) => return Err(Limit::Labels.into()),
            Some(Parent::Node(node)) if node.depth < state.limit(Limit::Depth) => Some(node),
            Some(Parent::Node(_)) => return Err(Limit::Depth.into()),
        };
        let Some(node) = find_node(state, parent.as_deref(), kind, label) else {
            self.frame = nesting::push(family, Parent::Unlabelled, None);
            return Err(Limit::Labels.into());
        };
        // A graph is captured once, so its sampling is of replays.
        let one_in = u64::from(state.ledger.settings.one_in);
        let samples = one_in > 1 && parent.is_none() && kind != Kind::Graph;
        if samples && node.entered.fetch_add(1, Relaxed) % one_in != 0 {
            self.frame = nesting::push(family, Parent::NotSampled, None);
            return Ok(());
        }

        let timing = Timing::begin(state, place, kind);
        self.frame = nesting::push(
            family,
            Parent::Node(node.clone()),
            timing.as_ref().ok().map(Timing::track),
        );
        self.timed = Some((node, timing?));
        Ok(())
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        let covering = self.frame.and_then(|frame| nesting::with(|thread| thread.remove(frame))?);
        let Some((node, timing)) = self.timed.take() else { return };
        let [covered, covers] = covering.unwrap_or_default();
        let now = self.state.ledger.now();
        let account = Account { node, covered, covers };
        if let Err(miss) = timing.end(&self.state, &self.timeline, account, now) {
            self.state.ledger.miss(miss);
        }
        self.state.collect_in_passing(now);
    }
}

impl Timing {
    fn begin(state: &State, place: TimelineRef<'_>, kind: Kind) -> Result<Self, Miss> {
        let stream = match place.stream {
            StreamRef::Host(_) => return Ok(Self::Host { start: state.ledger.now() }),
            StreamRef::Cuda(stream) => stream,
            #[cfg(feature = "opencl")]
            StreamRef::OpenCl(queue) => {
                let queue = state.opencl_queue(queue)?;
                state.make_room()?;
                let begun = queue.begin_markers(place, &state.ledger)?;
                return Ok(Self::Events(queue, begun));
            }
        };
        let queue = state.queue(stream)?;
        if kind == Kind::Graph {
            // First, so that a scope that cannot be stamped does not wait for the stamps to load.
            let device = queue.device()?;
            let capture = Capture::of(&device.context, stream)?.ok_or(Error::Capturing)?;
            let stamped = device.graphs(&state.ledger)?.begin(stream, capture, &state.ledger)?;
            return Ok(Self::Stamps(queue, stamped));
        }
        state.make_room()?;
        let begun = queue.begin(stream, &state.ledger)?;
        Ok(Self::Events(queue, begun))
    }

    fn track(&self) -> u64 {
        match self {
            Self::Host { .. } => 0,
            Self::Events(queue, _) | Self::Stamps(queue, _) => queue.track.id,
        }
    }

    fn end(
        self,
        state: &State,
        timeline: &Timeline,
        account: Account,
        end: i64,
    ) -> Result<(), Miss> {
        let ledger = &state.ledger;
        match (self, timeline.stream()) {
            (Self::Host { start }, _) => {
                let nanos = (end - start) as u64;
                account.record(nanos, nanos);
                let slice = || Slice {
                    label: account.node.label.clone(),
                    nanos,
                    host: Some(Interval { track: nesting::track(), start, end }),
                    device: None,
                };
                ledger.trace(1, ledger.tracing().then(|| (slice(), None)));
                Ok(())
            }
            (Self::Events(queue, begun), Some(stream)) => {
                queue.end(stream, begun, account, end, ledger)
            }
            #[cfg(feature = "opencl")]
            (Self::Events(queue, begun), None) => {
                Ok(queue.end_markers(timeline.as_ref(), begun, account, end, ledger)?)
            }
            (Self::Stamps(queue, stamped), Some(stream)) => {
                queue.device()?.graphs(ledger)?.end(stream, stamped, account, &queue.graph_track)
            }
            (_, None) => Err(Error::DifferentClocks.into()),
        }
    }
}

/// `None` if there is no room for another label.
fn find_node(
    state: &State,
    parent: Option<&Node>,
    kind: Kind,
    label: fmt::Arguments<'_>,
) -> Option<Arc<Node>> {
    let (limit, labels) = (state.limit(Limit::LabelLength), state.limit(Limit::Labels));
    if let Some(constant) = label.as_str().filter(|text| text.len() <= limit) {
        return state.tree.node(parent, kind, constant, labels);
    }
    // The buffer is taken out, because a label's `Display` may open a scope of its own.
    let text = nesting::with(|thread| mem::take(&mut thread.buffer)).unwrap_or_default();
    let mut bounded = Bounded { text, limit, cut: false };
    bounded.text.clear();
    // What a failing `Display` wrote will do.
    let _ = bounded.write_fmt(label);
    if bounded.cut {
        state.ledger.miss(Limit::LabelLength);
    }
    let node = state.tree.node(parent, kind, &bounded.text, labels);
    nesting::with(|thread| thread.buffer = bounded.text);
    node
}

/// Text that ends in an ellipsis where it would pass `limit` bytes.
struct Bounded {
    text: String,
    limit: usize,
    cut: bool,
}

impl Write for Bounded {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        if self.cut {
            return Ok(());
        }
        let room = self.limit - self.text.len();
        if more.len() <= room {
            self.text += more;
        } else {
            let fits = (0..=room).rfind(|end| more.is_char_boundary(*end));
            self.text += &more[..fits.unwrap_or(0)];
            self.text.push('…');
            self.cut = true;
        }
        Ok(())
    }
}
