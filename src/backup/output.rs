//! How these programs say what they are doing to another program.

use std::io::{self, Write};

/// One line of JSON on the standard output.
pub fn tell(state: &impl serde::Serialize) {
    // A reader that is gone has no use for it.
    let _ = writeln!(io::stdout(), "{}", serde_json::json!(state));
}
