//! Scopes on rayon's workers, under the stage that they belong to.

use gpu_timer::{Parent, Timeline, scope};
use rayon::prelude::*;

pub fn commit(columns: &[Timeline], launch: impl Fn(usize) + Sync) {
    scope!(Timeline::host(), "commit");
    let parent = Parent::current();
    columns.par_iter().enumerate().for_each(|(index, stream)| {
        scope!(parent: &parent, stream, "column");
        launch(index);
    });
}
