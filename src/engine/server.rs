//! One member's server as its agent drives it: one trait for each job. Each call can be repeated.

use std::path::Path;

use futures::future::{BoxFuture, LocalBoxFuture};

use super::process::Process;
use super::upgrade::Convert;
use super::{Archiving, Delay, Fence, Observation, Result, Tuned, Tuning};
use crate::protocol::{MemberId, Objection, Parameters, Quorum, Record, Stamp};

pub(crate) trait Server: Provision + Supervise + Replicate + Admit + Configure + Convert {}

impl<S: Provision + Supervise + Replicate + Admit + Configure + Convert> Server for S {}

/// The hosts from which a member is cloned.
#[derive(Clone, Copy)]
pub(crate) struct CloneOrigin<'a> {
    pub primary: &'a str,
    /// A replica to copy in the primary's place.
    pub donor: Option<&'a str>,
}

/// Makes a data directory. The server is stopped.
pub(crate) trait Provision {
    /// Creates an empty database in `into`, with the marker and our own accounts.
    async fn initialise(&mut self, into: &Path, tuning: &Tuning) -> Result<()>;
    /// Copies another member into `into`.
    async fn clone_from(&mut self, origin: CloneOrigin<'_>, into: &Path, tuning: &Tuning) -> Result<()>;
    /// Takes the data back to where it left the primary's history, and makes it consistent. `None` unless the
    /// engine's profile says that it can.
    fn rewind<'a>(&'a mut self, _host: &'a str, _tuning: &'a Tuning) -> Option<LocalBoxFuture<'a, Result<()>>> {
        None
    }
}

/// Starts, watches and stops the server.
pub(crate) trait Supervise {
    fn version(&self) -> &str;
    /// Starts the server closed to clients, receiving nothing, and unable to acknowledge a commit by itself.
    fn start(&mut self, id: MemberId, as_primary: bool, tuning: &Tuning) -> Result<Process>;
    /// Lets a replica that has run out of log before it could answer read more from the primary at `host`. It
    /// acknowledges nothing.
    fn feed_start(&mut self, _process: &Process, _host: &str) -> Result<()> {
        Ok(())
    }
    async fn observe(&mut self) -> Result<Observation>;
    /// Does what it can of a gentle `step_down` while clients still write.
    async fn prepare_to_step_down(&mut self) {}
    /// Stops being a primary, and tells no waiting client that it succeeded. It may stop the server.
    /// If `gently`, it first lets the replicas receive everything.
    async fn step_down(&mut self, process: &mut Process, gently: bool);
    /// Stops a server that is no primary.
    async fn stop(&mut self, process: &mut Process);
}

/// Gives the server its role.
pub(crate) trait Replicate {
    /// Stops receiving. Gives the position once all that is on disk has been applied.
    async fn fence(&mut self, record: &Record) -> Result<Option<Fence>>;
    async fn follow(&mut self, host: &str, id: MemberId, record: &Record) -> Result<()>;
    /// Readies a fenced server for the log that `ApplyArchive` gives it. The next fence ends that.
    async fn await_archive(&mut self) -> Result<()>;
    /// Ends the users' sessions for whose locks a replica's replay waits.
    async fn end_readers_in_the_way(&mut self) -> Result<()>;
    /// Ends every client session, and then makes the server writable for us alone.
    async fn promote(&mut self, record: &Record) -> Result<()>;
    /// Returns once no commit can be acknowledged in any other way.
    async fn enforce(&mut self, quorum: &Quorum) -> Result<()>;
    /// Commits the marker. It may wait for replicas without end, so it runs beside the other calls.
    fn mark(&self, stamp: Stamp) -> BoxFuture<'static, Result<()>>;
    /// It is asked again and again while the marker is late, and may compare with the time before.
    async fn delay(&mut self) -> Result<Delay>;
    /// Called regularly in either role. Brings back to what the role needs whatever may drift: slots, who may
    /// acknowledge, and how much log is kept. `enforced` is `None` on a replica, and while it is in doubt.
    async fn converge_replication(&mut self, enforced: Option<&Quorum>, archiving: Archiving) -> Result<()>;
}

/// Lets clients in, and keeps them out.
pub(crate) trait Admit {
    /// Names the collations in use by which this image may sort differently than the data's last image did.
    /// `collator` is what `keep_collations` last gave on this volume.
    async fn changed_collations(&mut self, _collator: Option<&str>) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
    /// On a replica: fails if rebuilding the indexes of those collations wouldn't be enough. It may read whole tables.
    fn check_rebuild(&self, _collator: Option<String>) -> BoxFuture<'static, Result<()>> {
        Box::pin(std::future::ready(Ok(())))
    }
    /// On a primary that is closed: rebuilds the indexes of those collations. It may take hours, so it runs beside the
    /// other calls.
    fn rebuild_indexes(&self, _collator: Option<String>) -> BoxFuture<'static, Result<()>> {
        Box::pin(std::future::ready(Ok(())))
    }
    /// Makes this image the data's last, and gives a name for how it sorts. `None` if the engine brings its own collations.
    async fn keep_collations(&mut self) -> Result<Option<String>> {
        Ok(None)
    }
    async fn open(&mut self, writable: bool) -> Result<()>;
    /// Admits no more clients, and ends their sessions.
    async fn close(&mut self) -> Result<()>;
    /// Ends the users' sessions that are between two transactions. Gives how many sessions there were in all.
    async fn end_idle_sessions(&mut self) -> Result<u32>;
    /// Called regularly. Ends the sessions of users who were removed, and undoes what a user can do to all others
    /// with a right that it needs for something else.
    async fn police_sessions(&mut self) -> Result<()>;
    /// Changes with what `sync_accounts` looks after.
    async fn accounts_digest(&mut self) -> Result<String>;
}

/// Gives the server its parameters and its certificate.
pub(crate) trait Configure {
    /// Has the server's program judge the parameters. It touches neither the data nor the running server.
    fn check(&self, tuning: Tuning) -> BoxFuture<'static, Result<Option<Objection>>>;
    /// Brings into force what the running server can take up.
    async fn tune(&mut self, tuning: &Tuning) -> Result<Tuned>;
    /// Those that the running server's data was made with, and that can't change.
    fn creation_parameters(&self) -> Parameters {
        Parameters::new()
    }
    /// Whether it started as a replica with settings that had to match its primary's, and not those wanted.
    fn is_held_back(&self) -> bool {
        false
    }
    async fn reload_certificate(&mut self) -> Result<()>;
}

/// The name by which a primary knows a member.
pub(super) fn replica_name(id: MemberId) -> String {
    format!("dbop_m_{id}")
}
