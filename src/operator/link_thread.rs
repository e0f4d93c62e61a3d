//! The thread that talks to the agents. Passes run on others, so that a busy operator doesn't take an agent for silent.

use std::io;
use std::time::Duration;

use tokio::runtime::{Builder, Handle};

/// A fleet sends thousands of heartbeats a second, and waking up for one costs more than reading it. So when the thread
/// has done its work, it lets what arrives in this time gather.
const GATHERING: Duration = Duration::from_millis(4);

/// It runs until the process ends.
pub fn start() -> io::Result<Handle> {
    let runtime =
        Builder::new_current_thread().enable_all().on_thread_park(|| std::thread::sleep(GATHERING)).build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().name("links".into()).spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}
