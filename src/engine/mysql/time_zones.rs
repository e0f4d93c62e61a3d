//! Writes the statements that load named time zones, as the stock entrypoint does.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::process::Stdio;

use tokio::process::Command;

/// Adds them to the end of `script`, and gives whether that worked: an image may lack the zone files or the tool.
/// They take megabytes, so they go straight to the file. `server` is the path of mysqld.
pub async fn append_statements(server: &Path, script: &Path) -> io::Result<bool> {
    let places = [Path::new("/usr/share/zoneinfo"), &server.with_file_name("../share/zoneinfo")];
    let Some(zone_files) = places.into_iter().find(|place| place.is_dir()) else { return Ok(false) };
    let mut script = File::options().append(true).open(script)?;
    writeln!(script, "USE mysql;")?;
    let mut tool = Command::new("mysql_tzinfo_to_sql");
    tool.arg(zone_files).stdout(script.try_clone()?).stderr(Stdio::null()).kill_on_drop(true);
    let succeeded = tool.status().await.is_ok_and(|status| status.success());
    writeln!(script, "COMMIT;")?;
    Ok(succeeded)
}
