//! Clients on a node that is to be cut off, from where they can still reach the old primary.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::ledger::Ledger;
use super::sql::Target;

/// One session that writes to the ledger, and one that only reads. Both stop when this is dropped.
pub struct Stranded {
    reader_error: oneshot::Receiver<String>,
    _handle: oneshot::Sender<()>,
}

impl Stranded {
    pub fn on(node: &str, user: &Target, ledger: &Ledger) -> Self {
        let ((_handle, dropped), (report, reader_error)) = (oneshot::channel(), oneshot::channel());
        let (book, user) = (ledger.book.aside(), user.clone());
        let lab = std::path::PathBuf::from(std::env::var("LAB").unwrap_or("lab".into()));
        let network = std::fs::File::open(format!("/run/netns/{}-{node}", lab.file_name().unwrap().display())).unwrap();
        let (connected, is_connected) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            nix::sched::setns(network, nix::sched::CloneFlags::CLONE_NEWNET).unwrap();
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                let mut reader = user.connect().await.unwrap();
                connected.send(reader.run("SELECT 1").await).unwrap();
                tokio::spawn(async move {
                    loop {
                        if let Err(error) = reader.run("SELECT 1").await {
                            return report.send(error);
                        }
                        tokio::time::sleep(Duration::from_millis(200)).await;
                    }
                });
                tokio::select! {
                    () = Arc::new(book).hold_session(|| user.clone()) => {}
                    _ = dropped => {}
                }
            });
        });
        is_connected.recv().unwrap().unwrap();
        Self { reader_error, _handle }
    }

    /// A session that stayed open would go on reading rows that the new primary has replaced.
    pub async fn await_dismissal(&mut self) {
        let ended = tokio::time::timeout(Duration::from_secs(30), &mut self.reader_error).await;
        assert_ne!(ended.expect("the old primary keeps its sessions").unwrap(), "no answer in time");
    }
}
