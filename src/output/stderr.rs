//! Printing to standard error without the standard library's lock.
//!
//! A forked child would wait for ever if another thread held that lock at the fork. So a child must
//! not take it, and nor may the periodic thread, since the program's child may print.

use std::fmt::Display;
use std::io::{self, Write};

/// In one piece, since the program's own lines may come at the same time.
pub(crate) fn print(text: &str) -> io::Result<()> {
    #[cfg(unix)]
    if let Ok(copy) = std::os::fd::AsFd::as_fd(&io::stderr()).try_clone_to_owned() {
        return std::fs::File::from(copy).write_all(text.as_bytes());
    }
    io::stderr().write_all(text.as_bytes())
}

/// One line under the variable's name. A failure to print has nowhere to be told.
pub(crate) fn tell(message: impl Display) {
    let _ = print(&format!("GPU_TIMER: {message}\n"));
}
