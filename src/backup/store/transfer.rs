//! What every kind of store takes and gives.

use std::io::{Read, Write};

use crate::backup::Result;

/// Each file's size, by its name under the root.
pub type Listing = std::collections::BTreeMap<String, u64>;

/// A file that is being written. It blocks, and has its name only once it is finished.
pub trait Upload: Write + Send {
    fn finish(self: Box<Self>) -> Result<()>;
}

/// A file that is being read. It blocks.
pub type Download = Box<dyn Read + Send>;
