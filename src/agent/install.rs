//! What a pod's init container does.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Copies this program into a pod's shared directory, with the two files that go over the image's in /etc.
pub fn install(directory: &Path) -> std::io::Result<()> {
    let (draft, binary) = (directory.join("draft"), directory.join("database-operator"));
    std::fs::copy(std::env::current_exe()?, &draft)?;
    std::fs::set_permissions(&draft, std::fs::Permissions::from_mode(0o755))?;
    std::fs::rename(draft, binary)?;
    // A static program crashes on any other module that the image's own file might name.
    std::fs::write(directory.join("nsswitch.conf"), "passwd: files\ngroup: files\nhosts: files dns\n")?;
    let (user, group) = (nix::unistd::getuid(), nix::unistd::getgid());
    std::fs::write(
        directory.join("passwd"),
        format!("root:x:0:0::/root:/bin/sh\ndatabase:x:{user}:{group}::/tmp:/bin/sh\n"),
    )
}
