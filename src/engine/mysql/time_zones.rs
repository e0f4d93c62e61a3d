//! Gives the statements that load named time zones, as the stock entrypoint does.

use std::path::Path;

use tokio::process::Command;

/// `None` if the image has no zone files. `server` is the path of mysqld.
pub async fn statements(server: &Path) -> Option<String> {
    let beside_server = server.parent()?.join("../share/zoneinfo");
    let files = [Path::new("/usr/share/zoneinfo"), &beside_server].into_iter().find(|place| place.is_dir())?;
    let output = Command::new("mysql_tzinfo_to_sql").arg(files).output().await.ok()?;
    String::from_utf8(output.stdout).ok().filter(|_| output.status.success())
}
