//! Modules, launches, and what each kernel that the crate or its tests load would do.

use std::ffi::{CStr, c_char};
use std::sync::atomic::Ordering::SeqCst;

use crate::device::{OVERHEAD, Work, before_freeing, drain, submit};
use crate::*;

pub struct Module {
    pub context: Handle,
    ptx: String,
    /// The table of `stamp.ptx`.
    cells: BTreeMap<u64, Cell>,
    written: u64,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    begin: u64,
    inside: u32,
    entered: u32,
}

#[derive(Clone)]
pub struct Function {
    module: Handle,
    pub name: String,
    /// CUPTI gives a function that takes an unloaded one's place the name of that one.
    recorded_name: String,
    parameters: usize,
}

#[derive(Clone, PartialEq)]
pub struct Launch {
    module: Handle,
    pub name: String,
    pub recorded_name: String,
    pub arguments: Vec<u64>,
    pub grid_and_block: [u32; 6],
    pub shared_bytes: u32,
}

/// The address that stands for a module's table.
fn table_of(module: Handle) -> u64 {
    !(module as u64)
}

impl Driver {
    /// When a kernel that starts at `start` ends, given what pinned memory holds `now`.
    pub fn end_of(&self, launch: &Launch, start: u64, now: u64) -> u64 {
        let start = start + OVERHEAD + self.slowdown(start);
        match (launch.name.as_str(), &launch.arguments[..]) {
            ("spin" | "trap_after", &[nanos]) => start + nanos,
            ("saxpy", &[_, _, count]) => self.end_on_memory(start, count / 200),
            ("hold", &[flag, ticket, limit]) => self.end_of_hold([flag, ticket, limit], start, now),
            _ => self.end_of_bench_kernel(launch, start, now),
        }
    }

    /// When a kernel ends that spins until `flag` reaches `ticket`, or for at most `limit`.
    pub fn end_of_hold(&self, [flag, ticket, limit]: [u64; 3], start: u64, now: u64) -> u64 {
        let open = self.word(flag).map_or(true, |word| word.load(SeqCst) >= ticket);
        if open { now.clamp(start, start + limit) } else { start + limit }
    }

    /// Applies a finished kernel's effects. An error is a fault on the device.
    pub fn finish(&mut self, launch: &Launch, start: u64, end: u64) -> Answer {
        let module = self.modules.get_mut(&launch.module).ok_or(ILLEGAL_ADDRESS)?;
        let now = self.clock.device(end);
        match (launch.name.as_str(), &launch.arguments[..]) {
            ("trap_after", _) => return Err(LAUNCH_FAILED),
            ("gpu_timer_begin" | "gpu_timer_end", &[_, table, ..])
                if table != table_of(launch.module) =>
            {
                return Err(ILLEGAL_ADDRESS);
            }
            ("gpu_timer_begin", &[cell, _]) => {
                let cell = module.cells.entry(cell).or_default();
                *cell = Cell { begin: now, inside: cell.inside + 1, entered: cell.entered + 1 };
            }
            ("gpu_timer_end", &[number, _, ring, mask]) => {
                let cell = module.cells.entry(number).or_default();
                let begin = if cell.entered == 1 { cell.begin } else { 0 };
                cell.inside -= 1;
                if cell.inside == 0 {
                    cell.entered = 0;
                }
                let slot = ring + (module.written & mask) * 32;
                module.written += 1;
                let (head, now) = (module.written << 24 | number, self.clock.device(start));
                let sum = head.wrapping_add(begin).wrapping_add(now);
                for (index, value) in (0..).zip([head, begin, now, sum]) {
                    self.word(slot + index * 8)?.store(value, SeqCst);
                }
            }
            ("gpu_timer_now", &[word]) => self.word(word)?.store(now, SeqCst),
            _ => self.finish_bench_kernel(launch, start, end)?,
        }
        Ok(())
    }
}

entry_points! {
    fn cuModuleLoadData(d, module: *mut Handle, ptx: *const c_char) {
        let (context, ptx) = (current()?, CStr::from_ptr(ptx).to_string_lossy().into_owned());
        d.forbid_in_capture()?;
        d = drain(d, context)?;
        *module = d.handle();
        d.modules.insert(*module, Module { context, ptx, cells: BTreeMap::new(), written: 0 })
    }
    fn cuModuleUnload(d, module: Handle) {
        d.forbid_in_capture()?;
        let d = &mut *before_freeing(d)?;
        let unloaded = d.functions.values().filter(|one| one.module == module && d.activity.is_attached);
        d.stale_names.extend(unloaded.map(|function| function.recorded_name.clone()));
        d.modules.remove(&module).ok_or(INVALID_HANDLE)?
    }
    fn cuModuleGetFunction(d, function: *mut Handle, module: Handle, name: *const c_char) {
        let name = CStr::from_ptr(name).to_string_lossy().into_owned();
        let ptx = &d.modules.get(&module).ok_or(INVALID_HANDLE)?.ptx;
        let (_, rest) = ptx.split_once(&format!(".entry {name}(")).ok_or(NOT_FOUND)?;
        let parameters = rest.split(')').next().unwrap().matches(".param .u64").count();
        *function = d.handle();
        let recorded_name = d.stale_names.pop().unwrap_or(name.clone());
        d.functions.insert(*function, Function { module, name, recorded_name, parameters })
    }
    fn cuModuleGetGlobal_v2(d, address: *mut u64, _bytes: *mut usize, module: Handle, name: *const c_char) {
        let name = CStr::from_ptr(name).to_string_lossy();
        let ptx = &d.modules.get(&module).ok_or(INVALID_HANDLE)?.ptx;
        ptx.find(&format!(" {name}[")).ok_or(NOT_FOUND)?;
        *address = table_of(module)
    }
    // The tests' one host function sleeps for as many nanoseconds as its argument.
    fn cuLaunchHostFunc(d, stream: Handle, function: usize, nanos: u64) {
        let stream = d.stream(stream)?;
        submit(d, stream, [Work::HostFunction(nanos)])?
    }
    // It takes a nanosecond for each byte.
    fn cuMemPrefetchAsync(d, address: usize, bytes: u64, device: i32, stream: Handle) {
        let stream = d.stream(stream)?;
        submit(d, stream, [Work::HostFunction(bytes)])?
    }
    fn cuLaunchKernel(
        d, function: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32,
        stream: Handle, pointers: *const *const u64,
    ) {
        let stream = d.stream(stream)?;
        let Function { module, name, recorded_name, parameters } = d.functions.get(&function).ok_or(INVALID_HANDLE)?.clone();
        if d.modules.get(&module).ok_or(INVALID_HANDLE)?.context != current()? {
            return Err(INVALID_HANDLE);
        }
        let arguments = (0..parameters).map(|index| **pointers.add(index)).collect();
        let blocks = d.card.launches_block;
        let grid_and_block = [gx, gy, gz, bx, by, bz];
        let launch = Launch { module, name, recorded_name, arguments, grid_and_block, shared_bytes: shared };
        submit(d, stream, [Work::Kernel(launch)])?;
        if blocks {
            drop(streams::synchronize(driver(), stream)?)
        }
    }
}
