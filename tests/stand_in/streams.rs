//! Entry points for streams.

use crate::contexts::GREEN;
use crate::device::{Locked, Stream, after_blocked_threads, wait};
use crate::*;

const NON_BLOCKING: u32 = 1;
const NOT_SUPPORTED: Code = 801;
const PER_THREAD: Handle = 2;

impl Driver {
    /// The id of the stream that a handle means on this thread.
    pub fn stream(&mut self, handle: Handle) -> Answer<Handle> {
        if handle > PER_THREAD {
            return self.stream_ids.get(&handle).copied().ok_or(INVALID_HANDLE);
        }
        let (context, fresh) = (current()?, self.handle());
        let owner = if handle == PER_THREAD { thread() } else { 0 };
        let id = *self.implicit.entry((context, owner)).or_insert(fresh);
        self.streams.entry(id).or_insert(Stream { context, ..Stream::default() });
        Ok(id)
    }

    /// What a query and a wait check first. Gives the stream's id and its context.
    fn may_ask_stream(&mut self, handle: Handle) -> Answer<(Handle, Handle)> {
        let stream = self.stream(handle)?;
        self.forbid_on_capturing(stream)?;
        self.forbid_in_capture()?;
        let context = self.streams[&stream].context;
        self.healthy(context).map(|()| (stream, context))
    }

    /// How much work is queued. A stream that was destroyed is gone once it has none.
    pub fn backlog(&self, stream: Handle) -> usize {
        self.streams.get(&stream).map_or(0, |stream| stream.queue.len())
    }
}

pub fn synchronize(mut d: Locked, stream: Handle) -> Answer<Locked> {
    let (stream, context) = d.may_ask_stream(stream)?;
    wait(d, context, |d| d.backlog(stream) == 0)
}

unsafe fn create(mut d: Locked, stream: *mut Handle, context: Handle, flags: u32) -> Answer {
    let blocking = flags & NON_BLOCKING == 0;
    let id = d.handle();
    d = after_blocked_threads(d, context)?;
    // A real handle is an address, so a new stream often has that of one that was destroyed.
    *stream = d.free_stream_handles.pop().unwrap_or(id);
    d.stream_ids.insert(*stream, id);
    d.streams.insert(id, Stream { context, blocking, ..Stream::default() });
    Ok(())
}

entry_points! {
    fn cuStreamCreate(d, stream: *mut Handle, flags: u32) { create(d, stream, current()?, flags)? }
    fn cuStreamCreateWithPriority(d, stream: *mut Handle, flags: u32, priority: i32) {
        create(d, stream, current()?, flags)?
    }
    fn cuGreenCtxStreamCreate(d, stream: *mut Handle, green: Handle, flags: u32, priority: i32) {
        create(d, stream, green, flags)?
    }
    // Queued work still runs.
    fn cuStreamDestroy_v2(d, stream: Handle) {
        let id = d.stream_ids.remove(&stream).ok_or(INVALID_HANDLE)?;
        d.free_stream_handles.push(stream);
        d.flush(id);
        d.streams.get_mut(&id).unwrap().destroyed = true;
        let context = d.streams[&id].context;
        drop(after_blocked_threads(d, context)?)
    }
    fn cuStreamGetId(d, stream: Handle, id: *mut Handle) {
        let stream = d.stream(stream)?;
        d.forbid_on_capturing(stream)?;
        *id = stream
    }
    // CUDA 12 refuses a green context's stream.
    fn cuStreamGetCtx(d, stream: Handle, context: *mut Handle) {
        let stream = d.stream(stream)?;
        *context = Some(d.streams[&stream].context).filter(|it| *it < GREEN).ok_or(NOT_SUPPORTED)?
    }
    fn cuStreamGetGreenCtx(d, stream: Handle, green: *mut Handle) {
        let stream = d.stream(stream)?;
        *green = Some(d.streams[&stream].context).filter(|it| *it >= GREEN).unwrap_or(0)
    }
    fn cuStreamQuery(d, stream: Handle) {
        let (stream, _) = d.may_ask_stream(stream)?;
        d.flush(stream);
        (d.backlog(stream) == 0).then_some(()).ok_or(NOT_READY)?
    }
    fn cuStreamSynchronize(d, stream: Handle) { drop(synchronize(d, stream)?) }
}
