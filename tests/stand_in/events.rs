//! Entry points for events.

use std::sync::atomic::Ordering::Relaxed;

use crate::captures::Position;
use crate::device::{Locked, Reached, Work, after_blocked_threads, submit, wait};
use crate::*;

const DISABLE_TIMING: u32 = 2;
const EXTERNAL: u32 = 1;

#[derive(Clone, Default)]
pub struct Event {
    pub context: Handle,
    pub timed: bool,
    /// The rest describe its latest record.
    pub reached: Option<Reached>,
    stream: Handle,
    captured: Option<Position>,
}

impl Driver {
    fn reached(&self, event: Handle) -> Option<u64> {
        let at = self.events[&event].reached.as_ref().map_or(1, |at| at.load(Relaxed));
        (at > 0).then_some(at)
    }

    /// What a query and a wait do first. Gives the event's context.
    fn may_ask(&mut self, event: Handle) -> Answer<Handle> {
        let Event { context, stream, captured, .. } =
            self.events.get(&event).ok_or(INVALID_HANDLE)?.clone();
        if let Some(position) = captured {
            self.invalidate(position.graph);
            return Err(CAPTURED_EVENT);
        }
        self.forbid_in_capture()?;
        self.flush(stream);
        self.healthy(context).map(|()| context)
    }
}

fn record(mut d: Locked, event: Handle, stream: Handle) -> Answer {
    let blocking = if stream == 0 { d.blocking_captures() } else { Vec::new() };
    if blocking.into_iter().map(|graph| d.invalidate(graph)).count() > 0 {
        return Err(CAPTURE_IMPLICIT);
    }
    let (stream, reached) = (d.stream(stream)?, Reached::default());
    let (context, captured) = (d.streams[&stream].context, d.streams[&stream].capture.clone());
    let work = captured.is_none().then(|| Work::Record(reached.clone()));
    let event = d.events.get_mut(&event).filter(|e| e.context == context).ok_or(INVALID_HANDLE)?;
    *event = Event { reached: Some(reached), stream, captured, ..*event };
    submit(d, stream, work)
}

unsafe fn elapsed(d: Locked, milliseconds: *mut f32, start: Handle, end: Handle) -> Answer {
    let [a, b] = [start, end].map(|event| d.events.get(&event).ok_or(INVALID_HANDLE));
    let (a, b) = (a?, b?);
    if let Some(position) = a.captured.as_ref().or(b.captured.as_ref()) {
        let open = d.captures.contains_key(&position.graph);
        return Err(if open { CAPTURED_EVENT } else { INVALID_VALUE });
    }
    if !d.controls.elapsed_hides_faults {
        d.healthy(a.context)?;
    }
    if a.context != b.context || [a, b].iter().any(|e| !e.timed || e.reached.is_none()) {
        return Err(INVALID_HANDLE);
    }
    let [start, end] =
        [start, end].map(|event| d.reached(event).map(|at| d.clock.device(at) as i64));
    let nanos = end.ok_or(NOT_READY)? - start.ok_or(NOT_READY)?;
    *milliseconds = d.controls.reading.unwrap_or((nanos as f64 / 1e6) as f32);
    Ok(())
}

entry_points! {
    fn cuEventCreate(d, event: *mut Handle, flags: u32) {
        let (context, timed) = (current()?, flags & DISABLE_TIMING == 0);
        d = after_blocked_threads(d, context)?;
        *event = d.handle();
        d.events.insert(*event, Event { context, timed, ..Event::default() })
    }
    fn cuEventDestroy_v2(d, event: Handle) {
        let context = d.events.remove(&event).expect("an event was destroyed twice").context;
        assert!(d.retained.contains_key(&context), "an event outlived its context");
        drop(after_blocked_threads(d, context)?)
    }
    fn cuEventRecord(d, event: Handle, stream: Handle) { record(d, event, stream)? }
    fn cuEventRecordWithFlags(d, event: Handle, stream: Handle, flags: u32) {
        assert_eq!(flags, EXTERNAL, "only an external record is modelled");
        let stream = d.stream(stream)?;
        d.add_nodes(stream, [Work::RecordNode(event)])?
    }
    fn cuStreamWaitEvent(d, stream: Handle, event: Handle, flags: u32) {
        let (stream, event) = (d.stream(stream)?, d.events.get(&event).ok_or(INVALID_HANDLE)?.clone());
        let in_capture = event.captured.is_some() || d.streams[&stream].capture.is_some();
        if in_capture && event.reached.is_some() {
            return d.join(stream, event.captured);
        }
        d.flush(event.stream);
        submit(d, stream, event.reached.map(Work::Await))?
    }
    fn cuEventQuery(d, event: Handle) {
        d.may_ask(event)?;
        d.reached(event).ok_or(NOT_READY)?
    }
    fn cuEventSynchronize(d, event: Handle) {
        let context = d.may_ask(event)?;
        drop(wait(d, context, |d| d.reached(event).is_some())?)
    }
    fn cuEventElapsedTime(d, ms: *mut f32, start: Handle, end: Handle) { elapsed(d, ms, start, end)? }
    #[cfg(not(cuda_12_2))]
    fn cuEventElapsedTime_v2(d, ms: *mut f32, start: Handle, end: Handle) {
        d.assert_version(12080);
        elapsed(d, ms, start, end)?
    }
}
