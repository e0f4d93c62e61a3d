//! Small tools that more than one program uses.

use std::error::Error;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

/// An error with its causes, on one line.
pub fn describe(error: &dyn Error) -> String {
    let mut text = error.to_string();
    let mut cause = error.source();
    while let Some(error) = cause {
        let part = error.to_string();
        if !text.contains(&part) {
            text = format!("{text}: {part}");
        }
        cause = error.source();
    }
    text
}

/// Sixteen hex digits that change whenever `bytes` do.
pub fn short_hash(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(&digest(&SHA256, bytes.as_ref()).as_ref()[..8])
}

/// Sixteen random hex digits.
pub fn random_id() -> String {
    hex::encode(rand::random::<[u8; 8]>())
}

/// The start of `text`, at most `limit` bytes long.
pub fn truncate(text: &str, limit: usize) -> &str {
    &text[..text.floor_char_boundary(limit)]
}

/// The first few of `items` for a message, and how many more there are. `None` if there is none.
pub fn some_of(items: impl IntoIterator<Item = String>) -> Option<String> {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(5).collect::<Vec<_>>().join(", ");
    match items.count() {
        _ if shown.is_empty() => None,
        0 => Some(shown),
        more => Some(format!("{shown} and {more} more")),
    }
}

/// Replaces a file so that a crash leaves either the old contents or the new. Only its owner can read it.
pub fn write_atomically(path: &Path, contents: impl AsRef<[u8]>) -> io::Result<()> {
    let draft = path.with_added_extension("tmp");
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(contents.as_ref())?;
    file.sync_all()?;
    rename_durably(&draft, path)
}

/// Renames, and returns once the new name is on disk.
pub fn rename_durably(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    to.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

/// Removes a file or a whole directory. That it is already gone is no error.
pub fn remove_path(path: &Path) -> io::Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Returns once all that was written to the file system of `path` is on disk.
pub fn sync_file_system(path: &Path) -> io::Result<()> {
    Ok(nix::unistd::syncfs(File::open(path)?)?)
}

/// Every file and directory below `directory`, each directory before its contents.
pub fn files_in_tree(directory: &Path) -> io::Result<Vec<PathBuf>> {
    walkdir::WalkDir::new(directory).min_depth(1).into_iter().map(|entry| Ok(entry?.into_path())).collect()
}

pub fn size_of_tree(directory: &Path) -> io::Result<u64> {
    let files = walkdir::WalkDir::new(directory)
        .into_iter()
        .filter(|entry| !entry.as_ref().is_ok_and(|entry| entry.file_type().is_dir()));
    files.map(|entry| Ok(entry?.metadata()?.len())).sum()
}

/// Whether a path stays inside the directory that it is joined to.
pub fn is_plain_path(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// Listens on one address or, without one, on all addresses of the families that this host has.
pub async fn listen(address: Option<IpAddr>, port: u16) -> io::Result<TcpListener> {
    match address {
        Some(address) => TcpListener::bind((address, port)).await,
        None => match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
            Ok(listener) => Ok(listener),
            Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await,
        },
    }
}

/// Has the connection end about a minute after its peer has vanished, even while it is idle.
pub fn keep_alive(socket: &tokio::net::TcpStream) -> io::Result<()> {
    let every = Duration::from_secs(10);
    socket2::SockRef::from(socket)
        .set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(every).with_interval(every).with_retries(5))
}

/// A future that ends on SIGTERM or SIGINT. The PostgreSQL images stop their containers with the latter.
pub fn termination() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// A spawned task that ends when this handle is dropped.
pub struct Task<T = ()>(pub tokio::task::JoinHandle<T>);

impl<T: Send + 'static> Task<T> {
    pub fn spawn(future: impl Future<Output = T> + Send + 'static) -> Self {
        Self(tokio::spawn(future))
    }
}

impl<T, E: ToString> Task<Result<T, E>> {
    /// Waits for its end. A panic counts as a failure.
    pub async fn outcome(&mut self) -> Result<T, String> {
        (&mut self.0).await.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Locks a mutex. No critical section here leaves its data half changed, so poisoning is ignored.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// The pause after so many failures in a row: a tenth of a second, doubled each time, up to `longest`.
pub fn backoff(failures: u32, longest: Duration) -> Duration {
    Duration::from_millis(100).saturating_mul(2u32.saturating_pow(failures)).min(longest)
}
