//! Tags, and the pairs that cannot be subtracted.

use std::time::Instant;

use cudarc::driver::CudaStream;
use cudarc::driver::sys::CUevent_flags::CU_EVENT_DEFAULT;
use gpu_timer::{Error, Stage, Tag, Timeline};

use crate::rig::*;

on_all!(
    tags_subtract_in_order_and_say_how_far_they_are_reversed,
    tags_on_two_streams_wait_for_both,
);
on_both!(
    a_bare_stream_and_a_users_event_give_tags,
    tags_on_different_clocks_do_not_subtract,
    an_event_that_cannot_be_timed_is_refused_at_once,
);

fn tags_subtract_in_order_and_say_how_far_they_are_reversed(rig: &impl Backend) -> AnyResult {
    let (a, b) = rig.held(|| -> AnyResult<_> {
        let a = Tag::record(rig.timeline())?;
        rig.spin(ms(3));
        let b = Tag::record(rig.timeline())?;
        assert_eq!(b.try_duration_since(&a)?, None);
        Ok((a, b))
    })?;
    let reading = (&b - &a)?;
    rig.assert_near(reading, ms(3));
    assert_eq!(b.try_duration_since(&a)?, Some(reading));
    assert_eq!(a.duration_since(&a)?, ms(0));
    assert!(matches!(&a - &b, Err(Error::Reversed { by, .. }) if by == reading));
    assert_says(a.try_duration_since(&b).unwrap_err(), "subtract the earlier");
    Ok(())
}

fn tags_on_two_streams_wait_for_both(rig: &impl Backend) -> AnyResult {
    let other = rig.sibling();
    for sleeping in [false, true] {
        let timeline = rig.timeline();
        let began = Instant::now();
        let early = Tag::record(other.timeline())?;
        other.sync();
        rig.spin(ms(20));
        let late = Tag::record(if sleeping { timeline.sleeping() } else { timeline })?;
        let Err(Error::Reversed { by, .. }) = &early - &late else { panic!("not reversed") };
        assert_covers(by, ms(20), began.elapsed());
        assert_eq!((&late - &early)?, by);
    }
    Ok(())
}

fn a_bare_stream_and_a_users_event_give_tags() -> AnyResult {
    let rig = Rig::new();
    let bare: &CudaStream = &rig.stream;
    let (a, b) = rig.held(|| -> AnyResult<_> {
        let a = Tag::record(bare)?;
        rig.spin(ms(3));
        let b = Tag::from_event(bare.record_event(Some(CU_EVENT_DEFAULT))?)?;
        assert_eq!(b.try_duration_since(&a)?, None);
        Ok((a, b))
    })?;
    assert_near((&b - &a)?, ms(3));
    for tag in [b, Tag::record(Timeline::host())?] {
        assert!(matches!(tag.profiling_info(Stage::Start), Err(Error::Unsupported { .. })));
    }
    Ok(())
}

fn tags_on_different_clocks_do_not_subtract() -> AnyResult {
    let rig = Rig::new();
    let began = exact_stopwatch();
    let tag = Tag::record(&rig.stream)?;
    for other in [Tag::record(rig.foreign_stream())?, Tag::record(Timeline::host())?] {
        assert_eq!(&tag - &other, Err(Error::DifferentClocks));
        assert_eq!(other.try_duration_since(&tag), Err(Error::DifferentClocks));
    }
    // A second handle on the same context is the same clock.
    let again = cudarc::driver::CudaContext::new(0)?.default_stream();
    rig.spin(ms(1));
    rig.sync();
    assert_covers((&Tag::record(&again)? - &tag)?, ms(1), began.elapsed());
    Ok(())
}

fn an_event_that_cannot_be_timed_is_refused_at_once() -> AnyResult {
    let rig = Rig::new();
    rig.held(|| {
        let never_recorded = rig.gpu.context.new_event(Some(CU_EVENT_DEFAULT))?;
        for event in [rig.stream.record_event(None)?, never_recorded] {
            assert_eq!(Tag::from_event(event).unwrap_err(), Error::TimingDisabled);
        }
        assert_says(Error::TimingDisabled, "CU_EVENT_DEFAULT");
        Ok(())
    })
}

#[test]
fn reversed_host_tags_are_an_error() -> AnyResult {
    let a = Tag::record(Timeline::host())?;
    std::thread::sleep(ms(1));
    let b = Tag::record(Timeline::host())?;
    assert!(matches!(&a - &b, Err(Error::Reversed { by, .. }) if Ok(by) == &b - &a));
    Ok(())
}
