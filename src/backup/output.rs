//! How these programs talk with the one that started them.

use std::io::{self, Write};

use serde::de::DeserializeOwned;
use tokio::sync::watch;

/// One line of JSON on the standard output.
pub fn tell(state: &impl serde::Serialize) {
    // A reader that is gone has no use for it.
    let _ = writeln!(io::stdout(), "{}", serde_json::json!(state));
}

/// The latest line of JSON on the standard input. The channel closes with the input.
pub fn hear<T: DeserializeOwned + Send + Sync + 'static>() -> watch::Receiver<Option<T>> {
    let (sender, values) = watch::channel(None);
    std::thread::spawn(move || {
        for line in io::stdin().lines().map_while(io::Result::ok) {
            sender.send_replace(serde_json::from_str(&line).ok());
        }
    });
    values
}
