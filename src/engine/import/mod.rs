//! What an import needs of an engine. `crate::import` has the order of the steps.

mod meter;
mod source;

use futures::future::LocalBoxFuture;

pub use self::meter::Meter;
pub(super) use self::meter::TableMeter;
pub use self::source::{IMPORT_FILE, Source, SourceTls};
use super::{Error, Paths};
use crate::protocol::ImportOrders;

/// The kind of our notes on an import.
pub(super) const NOTE_KIND: &str = "import";

/// Why an import doesn't go on as it is.
#[derive(Debug)]
pub enum Halt {
    /// It may pass, and what was copied stays.
    Interrupted(Error),
    /// The source no longer has the changes that the copy lacks.
    CopyAgain(String),
    /// It needs a person. The text has the cure.
    Failed(String),
}

impl<E: Into<Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Interrupted(error.into())
    }
}

pub type Result<T> = std::result::Result<T, Halt>;

pub struct Job {
    pub paths: Paths,
    pub source: Source,
    pub orders: ImportOrders,
    pub meter: Meter,
}

impl Job {
    pub(super) fn databases(&self) -> impl Iterator<Item = &str> {
        self.orders.databases.iter().map(|database| database.name.as_str())
    }
}

#[derive(Default)]
pub struct Findings {
    /// Each with its cure.
    pub refusals: Vec<String>,
    pub attention: Vec<String>,
    /// What the tables and their indexes take at the source.
    pub bytes: u64,
}

/// Gives the names of the tables that differ.
pub type Comparison = LocalBoxFuture<'static, Result<Vec<String>>>;

/// This member's server, which is the primary. Each write returns once the quorum has it.
pub(crate) trait Target: Sized {
    /// Ends the sessions of an earlier importer.
    async fn connect(paths: &Paths) -> Result<Self>;
    /// It also writes, so what it gives can't be lost in a failover, and a replaced primary gives nothing.
    async fn note(&mut self) -> Result<String>;
    async fn set_note(&mut self, note: &str) -> Result<()>;
    /// Throws away all that the job's databases hold.
    async fn empty(&mut self, job: &Job) -> Result<()>;
    /// Whether the job's databases and their owner are there, as the spec declares them.
    async fn is_prepared(&mut self, job: &Job) -> Result<bool>;
    /// Removes what only the import needed.
    async fn tidy(&mut self, job: &Job) -> Result<()>;
}

/// The source, and the way from there to here.
pub(crate) trait Transfer<'a>: Sized {
    /// Ends the sessions of any earlier importer, which thereby can do nothing more at the source.
    async fn attach(job: &'a Job) -> Result<Self>;
    /// Changes nothing.
    async fn check(&mut self) -> Result<Findings>;
    /// Copies the schema and the rows, and stores the place in the source's log at which it read them.
    async fn copy(&mut self) -> Result<()>;
    /// Applies all that the source has committed by now.
    async fn catch_up(&mut self) -> Result<()>;
    /// Fails if the source's schema is no longer the one that was copied, as far as `catch_up` doesn't show that.
    async fn check_schema(&mut self) -> Result<()>;
    /// Opens a snapshot on each side, both of one moment of the source. `catch_up` may run beside the comparison.
    async fn begin_comparison(&mut self) -> Result<Comparison>;
    /// What would keep `fence` from stopping every writer, with the cure.
    async fn obstacle_to_cutover(&mut self) -> Result<Option<String>>;
    /// Whether somebody else has closed the source already, so that it isn't ours to open.
    async fn is_closed(&mut self) -> Result<bool>;
    /// Returns once the source can commit nothing more.
    async fn fence(&mut self) -> Result<()>;
    /// Undoes `fence`. `opened` are the databases that were open before it.
    async fn unfence(&mut self, opened: &[String]) -> Result<()>;
    /// Copies what the log doesn't have, from a source that nobody writes to.
    async fn take_the_rest(&mut self) -> Result<()>;
    /// Removes all of ours from the source, but for a fence.
    async fn withdraw(&mut self) -> Result<()>;
}

/// How many tables are read at once. More would weigh on the source.
pub(super) fn workers() -> usize {
    std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4))
}

/// The refusal of a database that the source lacks.
pub(super) fn no_such_database(name: &str, present: &[String]) -> String {
    let present = crate::util::some_of(present.iter().cloned()).unwrap_or("none that this user can see".into());
    format!("the source has no database {name}; list only those to copy in spec.databases (it has {present})")
}

pub(super) fn schema_changed(what: impl std::fmt::Display) -> Halt {
    Halt::Failed(format!("the source's schema has changed: {what}; hold its migrations back until the cutover"))
}
