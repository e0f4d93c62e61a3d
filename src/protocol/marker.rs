//! The times of the marker, a row that the primary commits every second.

use serde::{Deserialize, Serialize};

/// When a marker was written, in microseconds on its primary's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Beat(pub i64);

/// A time in which, as far as its own data shows, a member wrote no marker.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub after: Beat,
    pub before: Beat,
    /// It has had a commit acknowledged since, so it can no longer be given up without a loss.
    pub served: bool,
}
