//! OpenCL scopes beside kernel mode.

use gpu_timer::{Timeline, scope};

use super::*;

on_opencl!(an_opencl_scope_keeps_its_markers_and_has_a_table_of_its_own);

fn an_opencl_scope_keeps_its_markers_and_has_a_table_of_its_own(queue: &impl Backend) -> AnyResult {
    if !gpu_timer::cuda_available() {
        stand_in::load();
    }
    let (rig, (profiler, _on)) = (rig(), installed());
    {
        scope!(Timeline::host(), "step");
        scope!(queue.timeline(), "opencl");
        queue.spin(ms(5));
        rig.gpu.empty(&rig.stream)?;
    }
    let report = profiler.report()?;
    assert_whole(&report, "step 1 [opencl 1, empty 1]");
    let marked = row(&report, &["step", "opencl"]);
    assert_eq!((marked.busy(), marked.share()), (None, 1.0));
    assert!(marked.total() >= ms(2), "{report}");
    let text = report.to_string();
    assert_eq!(text.lines().filter(|line| line.starts_with("scope ")).count(), 2, "{text}");
    assert_eq!(text.matches("opencl").count(), 1, "{text}");
    Ok(())
}
