//! Entry points for streams and events.

use std::sync::atomic::Ordering::Relaxed;

use crate::device::{Locked, Reached, Work, submit, wait};
use crate::*;

const NON_BLOCKING: u32 = 1;
const DISABLE_TIMING: u32 = 2;
const PER_THREAD: Handle = 2;

impl Driver {
    /// The stream that a handle means on this thread.
    pub fn stream(&mut self, handle: Handle) -> Answer<Handle> {
        if handle > PER_THREAD {
            return self.streams.contains_key(&handle).then_some(handle).ok_or(INVALID_HANDLE);
        }
        let (context, fresh) = (current()?, self.handle());
        let owner = if handle == PER_THREAD { thread() } else { 0 };
        let handle = *self.implicit.entry((context, owner)).or_insert(fresh);
        self.streams.entry(handle).or_insert(Stream { context, ..Stream::default() });
        Ok(handle)
    }

    fn reached(&self, event: Handle) -> Option<u64> {
        let at = self.events[&event].reached.as_ref().map_or(1, |at| at.load(Relaxed));
        (at > 0).then_some(at)
    }

    /// What a query and a wait check first. Gives the event's context.
    fn may_ask(&mut self, event: Handle) -> Answer<Handle> {
        let &Event { context, captured, .. } = self.events.get(&event).ok_or(INVALID_HANDLE)?;
        if let Some(graph) = captured {
            self.captures().filter(|c| c.graph == graph).for_each(|c| c.invalid = true);
            return Err(CAPTURED_EVENT);
        }
        self.forbid_in_capture()?;
        self.healthy(context).map(|()| context)
    }
}

pub fn synchronize(mut d: Locked, stream: Handle) -> Answer<Locked> {
    let stream = d.stream(stream)?;
    if let Some(capture) = &mut d.streams.get_mut(&stream).unwrap().capture {
        capture.invalid = true;
        return Err(CAPTURE_UNSUPPORTED);
    }
    d.forbid_in_capture()?;
    let context = d.streams[&stream].context;
    wait(d, context, |d| d.streams[&stream].queue.is_empty())
}

unsafe fn elapsed(mut d: Locked, milliseconds: *mut f32, start: Handle, end: Handle) -> Answer {
    let [a, b] = [start, end].map(|event| d.events.get(&event).ok_or(INVALID_HANDLE));
    let (a, b) = (a?, b?);
    if let Some(graph) = a.captured.or(b.captured) {
        let open = d.captures().any(|capture| capture.graph == graph);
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

unsafe fn create(mut d: Locked, stream: *mut Handle, flags: u32) -> Answer {
    let (context, blocking) = (current()?, flags & NON_BLOCKING == 0);
    d.healthy(context)?;
    *stream = d.handle();
    d.streams.insert(*stream, Stream { context, blocking, created: true, ..Stream::default() });
    Ok(())
}

entry_points! {
    fn cuStreamCreate(d, stream: *mut Handle, flags: u32) { create(d, stream, flags)? }
    fn cuStreamCreateWithPriority(d, stream: *mut Handle, flags: u32, priority: i32) {
        create(d, stream, flags)?
    }
    // Queued work still runs, so the stream itself stays.
    fn cuStreamDestroy_v2(d, stream: Handle) {
        d.streams.get_mut(&stream).ok_or(INVALID_HANDLE)?.created = false
    }
    fn cuStreamSynchronize(d, stream: Handle) { drop(synchronize(d, stream)?) }
    fn cuStreamWaitEvent(d, stream: Handle, event: Handle, flags: u32) {
        let stream = d.stream(stream)?;
        let reached = d.events.get(&event).ok_or(INVALID_HANDLE)?.reached.clone();
        submit(d, stream, reached.map(Work::Await))?
    }

    fn cuEventCreate(d, event: *mut Handle, flags: u32) {
        let (context, timed) = (current()?, flags & DISABLE_TIMING == 0);
        d.healthy(context)?;
        *event = d.handle();
        d.events.insert(*event, Event { context, timed, reached: None, captured: None })
    }
    fn cuEventDestroy_v2(d, event: Handle) {
        let context = d.events.remove(&event).expect("an event was destroyed twice").context;
        assert!(d.retained.contains_key(&context), "an event outlived its context");
        d.healthy(context)?
    }
    fn cuEventRecord(d, event: Handle, stream: Handle) {
        if stream == 0 && d.blocking_captures().map(|c| c.invalid = true).count() > 0 {
            return Err(CAPTURE_IMPLICIT);
        }
        let stream = d.stream(stream)?;
        let (context, reached) = (d.streams[&stream].context, Reached::default());
        let captured = d.streams[&stream].capture.as_ref().map(|capture| capture.graph);
        let event = d.events.get_mut(&event).filter(|e| e.context == context).ok_or(INVALID_HANDLE)?;
        (event.reached, event.captured) = (Some(reached.clone()), captured);
        submit(d, stream, captured.is_none().then_some(Work::Record(reached)))?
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
    fn cuEventElapsedTime_v2(d, ms: *mut f32, start: Handle, end: Handle) {
        assert!(d.controls.version.is_none_or(|v| v >= 12080), "this driver has no such symbol");
        elapsed(d, ms, start, end)?
    }
}
