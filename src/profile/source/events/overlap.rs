//! Finding out whether one context's streams ran at once, from scopes that have finished.

use super::pool::Pair;
use crate::profile::model::Overlap;

/// So many scopes are compared with each other at a time.
const GROUP: usize = 4096;
/// After this many groups with no new stream and no reset, only one in as many is compared, since
/// each scope in it costs a driver call.
const SAMPLE: usize = 8;
/// In nanoseconds. A scope's last mark may come this long after the event that another stream awaits.
const HANDOVER: i64 = 5_000;

/// A finished scope, in nanoseconds.
struct Span {
    stream: u64,
    /// By the host's clock. The rest are by the device's.
    opened: i64,
    /// When the device was given it, or a little later.
    queued: i64,
    start: i64,
    end: i64,
}

/// The latest scopes of a context.
#[derive(Default)]
pub(in crate::profile::source) struct Recent {
    /// How many the context has had.
    streams: usize,
    /// The scopes that could have shown something new, since the last new stream or reset.
    scopes: usize,
    /// The card's hardware queues, where streams share them.
    queues: Option<usize>,
    found: Overlap,
    /// What the spans are measured from, where the driver tells only distances.
    base: Option<Pair>,
    spans: Vec<Span>,
    /// Kept for its memory.
    edges: Vec<(i64, isize)>,
}

impl Recent {
    pub(super) fn new(queues: Option<usize>) -> Self {
        Self { queues, ..Self::default() }
    }

    pub(super) fn add_stream(&mut self) {
        self.streams += 1;
        self.scopes = 0;
    }

    /// Whether more scopes could show anything new. With one stream they never do.
    fn is_looking(&self) -> bool {
        match self.found {
            Overlap::None => self.streams > 1,
            Overlap::Streams => self.queues.is_some_and(|queues| self.streams > queues),
            Overlap::PastQueues(_) => false,
        }
    }

    /// Takes in a stream's finished scopes. If they `are_pooled`, it may swap one for its base.
    pub(super) fn add(&mut self, stream: u64, pairs: &mut Vec<Pair>, are_pooled: bool) -> Overlap {
        let number = self.scopes / GROUP;
        let is_skipped = number >= SAMPLE && !number.is_multiple_of(SAMPLE);
        if self.spans.len() + pairs.len() > GROUP || is_skipped && !self.spans.is_empty() {
            self.judge();
            self.spans.clear();
        }
        self.scopes += if self.is_looking() { pairs.len() } else { 0 };
        if is_skipped || !self.is_looking() {
            return self.found;
        }
        let is_new = self.spans.is_empty();
        self.spans.reserve_exact(GROUP - self.spans.len());
        let Some(base) = self.base.as_ref().filter(|_| !is_new).or(pairs.last()) else {
            return self.found;
        };
        self.spans.extend(pairs.iter().filter_map(|pair| {
            let (opened, nanos) = pair.reading?;
            // A failure here is the next scope's too, which reports it.
            let start = pair.ends[0].locate(&base.ends[0], Some(0)).ok()??;
            Some(Span { stream, opened, queued: start, start, end: start + nanos as i64 })
        }));
        if is_new && are_pooled {
            let old = std::mem::replace(&mut self.base, pairs.pop());
            pairs.extend(old);
        }
        self.found
    }

    /// All that was found since the last reset.
    pub(super) fn judge(&mut self) -> Overlap {
        let running = self.most_streams(|span| span.start);
        if running > 1 {
            self.found = self.found.max(Overlap::Streams);
        }
        // Streams past the last queue start late, so they count from when they were queued. Those
        // of a chain do too, but none of them run at once.
        if let Some(queues) = self.queues.filter(|queues| self.streams > *queues)
            && running >= queues.min(2)
        {
            self.find_queued();
            if self.most_streams(|span| span.queued) > queues {
                self.found = Overlap::PastQueues(queues);
            }
        }
        self.found
    }

    pub(super) fn reset(&mut self) {
        self.found = Overlap::None;
        self.scopes = 0;
        self.spans.clear();
    }

    /// No scope starts before it is opened, so each one bounds the device's clock from then on.
    fn find_queued(&mut self) {
        self.spans.sort_unstable_by_key(|span| span.opened);
        for next in 1..self.spans.len() {
            let Span { opened, queued, .. } = self.spans[next - 1];
            let span = &mut self.spans[next];
            let passed = span.opened - opened;
            // The two clocks' rates differ by less than a thousandth.
            span.queued = span.start.min(queued + passed + passed / 1000);
        }
    }

    /// The most streams that were in a scope at once, if each scope begins at `from`.
    fn most_streams(&mut self, from: fn(&Span) -> i64) -> usize {
        // Twice the step of the `f32` in which CUDA gave the farthest time.
        let first = self.spans.iter().map(|span| span.start).min().unwrap_or(0);
        let last = self.spans.iter().map(|span| span.end).max().unwrap_or(0);
        let slack = HANDOVER + ((last - first) >> 22);

        self.spans.sort_unstable_by_key(|span| (span.stream, from(span)));
        self.edges.clear();
        self.edges.reserve_exact(2 * self.spans.capacity());
        for spans in self.spans.chunk_by(|a, b| a.stream == b.stream) {
            let mut covered = i64::MIN;
            for span in spans {
                let start = from(span).max(covered);
                covered = start.max(span.end - slack);
                self.edges.extend([(start, 1), (covered, -1)]);
            }
        }
        self.edges.sort_unstable();
        let counts = self.edges.iter().scan(0, |count, (_, step)| {
            *count += step;
            Some(*count)
        });
        counts.max().unwrap_or(0) as usize
    }
}
