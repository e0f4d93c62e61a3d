//! What kubectl runs to complete `kubectl db`. It hands the words to the plugin beside it.

use std::os::unix::process::CommandExt;

fn main() -> std::io::Result<()> {
    let plugin = std::env::current_exe()?.with_file_name("kubectl-db");
    Err(std::process::Command::new(plugin).arg("__complete").args(std::env::args_os().skip(1)).exec())
}
