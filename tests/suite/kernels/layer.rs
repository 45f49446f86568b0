//! `tracing` spans in kernel mode.

use gpu_timer::GpuLayer;
use tracing::info_span;
use tracing_subscriber::layer::SubscriberExt;

use super::*;

on_both!(spans_own_launches_as_scopes_do);

fn spans_own_launches_as_scopes_do() -> AnyResult {
    let (rig, (profiler, _on)) = (rig(), installed());
    let subscriber = tracing_subscriber::registry().with(GpuLayer::new(&rig.stream));
    tracing::subscriber::with_default(subscriber, || {
        let _outer = info_span!("attention").entered();
        rig.spin(ms(1));
        info_span!("softmax").in_scope(|| rig.spin(ms(2)));
    });
    let report = profiler.report()?;
    assert_whole(&report, "attention 1 [softmax 1 [spin 1], spin 1]");
    assert_busy(&report.rows()[0], ms(3));
    Ok(())
}
