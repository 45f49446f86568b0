//! Which profiler gets the process's scopes, and each thread's recorder in it.

use std::cell::RefCell;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwapOption;

use super::Instance;
use crate::backend::fork;
use crate::backend::host::{thread_name, thread_number};
use crate::mute::is_muted;
use crate::output::trace::Track;
use crate::profile::record::{Adopted, Position, Recorder};

/// Oldest first. It has no lock, since a child made by `fork` goes on using it.
static STACK: ArcSwapOption<Vec<Installation>> = ArcSwapOption::const_empty();
/// How many guards live, and above that how often the stack has changed.
static GENERATION: AtomicU64 = AtomicU64::new(0);
const ONE_CHANGE: u64 = 1 << 32;

/// What a living guard stands for.
#[derive(Clone)]
struct Installation {
    number: u64,
    forks: u64,
    profiler: Arc<Instance>,
}

/// The profiler owns the recorder, so a thread that lives on keeps no context alive.
struct Local {
    generation: u64,
    recorder: Weak<Recorder>,
    /// The same in every profiler.
    track: Option<Arc<Track>>,
}

thread_local! {
    static LOCAL: RefCell<Local> =
        const { RefCell::new(Local { generation: 0, recorder: Weak::new(), track: None }) };
}

pub(super) fn latest() -> Option<Arc<Instance>> {
    // A child made by `fork` lacks the thread that would end its parent's window.
    let holds = |it: &&Installation| !it.profiler.settings.is_window || it.forks == fork::count();
    Some(STACK.load().as_ref()?.iter().rfind(holds)?.profiler.clone())
}

/// This thread's recorder in the installed profiler, if there is one.
#[inline(always)]
pub(crate) fn current_recorder() -> Option<Arc<Recorder>> {
    let generation = GENERATION.load(Ordering::Acquire);
    if generation.is_multiple_of(ONE_CHANGE) || is_muted() { None } else { recorder_in(generation) }
}

#[inline(never)]
fn recorder_in(generation: u64) -> Option<Arc<Recorder>> {
    let cached = LOCAL.try_with(|local| {
        let local = local.borrow();
        if local.generation == generation { local.recorder.upgrade() } else { None }
    });
    cached
        .ok()
        .flatten()
        .filter(|recorder| !recorder.is_inherited())
        .or_else(|| look_up(generation))
}

#[cold]
fn look_up(generation: u64) -> Option<Arc<Recorder>> {
    let profiler = latest()?;
    let thread = thread_number();
    // These fail while the thread's locals are being destroyed, and each scope then looks again.
    let known = LOCAL.try_with(|local| local.borrow().track.clone()).ok().flatten();
    let track =
        known.unwrap_or_else(|| Track::new(thread_name().unwrap_or(format!("thread {thread}"))));
    let recorder = profiler.collector().recorder(thread, &track);
    let new = Local { generation, recorder: Arc::downgrade(&recorder), track: Some(track) };
    _ = LOCAL.try_with(|local| local.replace(new));
    Some(recorder)
}

#[inline]
pub(crate) fn current_position() -> Position {
    current_recorder().map(|recorder| Position::of(&recorder)).unwrap_or_default()
}

#[inline]
pub(crate) fn enter_position(position: &Position) -> Option<Adopted> {
    current_recorder().map(|recorder| position.enter(recorder))
}

/// Keeps a profiler [installed](crate::profile::Profiler::install). Scopes that are open when it
/// drops still end in that profiler. Dropping it does not wait, unless the profiler has gone first
/// and this is a context's last owner.
#[must_use = "the profiler is installed only while this lives: bind it with `let _on = ...`"]
pub struct Installed(u64);

impl Installed {
    pub(in crate::profile) fn new(profiler: &Arc<Instance>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let new = Installation { number, forks: fork::count(), profiler: profiler.clone() };
        profiler.count_guards(1);
        change_stack(|stack| stack.push(new.clone()));
        GENERATION.fetch_add(ONE_CHANGE + 1, Ordering::Release);
        Self(number)
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        // The profiler may go with it, which can wait, so that comes last.
        let before = STACK.load_full().unwrap_or_default();
        change_stack(|stack| stack.retain(|it| it.number != self.0));
        GENERATION.fetch_add(ONE_CHANGE - 1, Ordering::Release);
        before.iter().find(|it| it.number == self.0).inspect(|it| it.profiler.count_guards(-1));
    }
}

fn change_stack(change: impl Fn(&mut Vec<Installation>)) {
    STACK.rcu(|stack| {
        let mut stack = stack.as_deref().cloned().unwrap_or_default();
        change(&mut stack);
        Some(Arc::new(stack))
    });
}

impl fmt::Debug for Installed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Installed")
    }
}
