//! A queue on the first OpenCL device. `OCL_ICD_VENDORS` chooses the driver.

#[path = "../../../examples/figures/opencl/device.rs"]
mod device;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use device::{IN_ORDER, OUT_OF_ORDER, Spinner};
use gpu_timer::Timeline;
use gpu_timer::opencl3::command_queue::CommandQueue;
use gpu_timer::opencl3::device::{CL_DEVICE_TYPE_CPU, Device};
use gpu_timer::opencl3::event::{CL_COMPLETE, Event, create_user_event, set_user_event_status};

use super::{Backend, assert_covers, ms, us};

pub struct Rig {
    pub device: Device,
    pub spinner: Arc<Spinner>,
    pub properties: u64,
    pub queue: CommandQueue,
    timeline: Timeline,
    /// On NVIDIA, an event that is released early spoils the stamps of other queues.
    kernels: Mutex<Vec<Event>>,
    made: Instant,
}

impl Rig {
    /// A rig with a context of its own. No platform fails the test.
    pub fn new(properties: u64) -> Self {
        let device = device::required().unwrap()[0];
        Self::on(device, Spinner::open(&device).unwrap().into(), properties)
    }

    fn on(device: Device, spinner: Arc<Spinner>, properties: u64) -> Self {
        let queue = spinner.queue(properties).unwrap();
        let timeline = Timeline::from_opencl(&queue).unwrap();
        Self {
            device,
            spinner,
            properties,
            queue,
            timeline,
            kernels: Mutex::default(),
            made: Instant::now(),
        }
    }

    pub fn keep(&self, kernel: Event) {
        self.kernels.lock().unwrap().push(kernel);
    }

    pub fn is_cpu(&self) -> bool {
        self.device.dev_type().unwrap() & CL_DEVICE_TYPE_CPU != 0
    }

    pub fn user_event(&self) -> Event {
        create_user_event(self.spinner.context.get()).unwrap().into()
    }
}

impl Backend for Rig {
    fn timeline(&self) -> Timeline {
        self.timeline.clone()
    }

    fn sibling(&self) -> Self {
        Self::on(self.device, self.spinner.clone(), self.properties)
    }

    /// NVIDIA runs the kernels of two out-of-order queues one after the other.
    fn runs_beside_siblings(&self) -> bool {
        self.is_cpu() || self.properties == IN_ORDER
    }

    fn spin(&self, time: Duration) {
        self.keep(self.spinner.spin(&self.queue, time, &[]).unwrap());
    }

    fn sync(&self) {
        self.queue.finish().unwrap();
    }

    /// If `work` waits for the queue, the test hangs until its process's alarm.
    fn held<T>(&self, work: impl FnOnce() -> T) -> T {
        let gate = self.user_event();
        // SAFETY: the event is alive.
        unsafe { self.queue.enqueue_barrier_with_wait_list(&[gate.get()]) }.unwrap();
        let result = work();
        set_user_event_status(gate.get(), CL_COMPLETE).unwrap();
        result
    }

    /// Where the device is the host's own cores, the scheduler can stretch a kernel, but never
    /// beyond the rig's own life.
    fn assert_near(&self, reading: Duration, length: Duration) {
        let most = length + length / 100 + if self.is_cpu() { ms(250) } else { us(500) };
        assert_covers(reading, length, most.min(self.made.elapsed()));
    }
}
