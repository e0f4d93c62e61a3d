//! One client's session, from its login to its end. It is attached to a server connection and detached, in turns.

mod attach;
mod relay;
mod state;

pub use attach::LONGEST_HOLD;
pub use state::Session;
