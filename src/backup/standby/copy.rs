//! Takes the source's newest backup, and gives a member's data in the staging directory. It isn't recovered: the
//! member's own server does that, and goes on with the logs.

use super::note::Note;
use super::source::{Source, UNRELATED};
use crate::backup::output::hear;
use crate::backup::restore::{check_creation_parameters, check_engine, conclude, with_progress};
use crate::backup::{Error, Options, Result, access};
use crate::engine::standby::ApplyArchive;
use crate::engine::{Supervise, on_engine};
use crate::protocol::{Head, Position, RestoreState, StandbyOrders};
use crate::util::sync_file_system;

pub async fn run(options: Options) -> Result<()> {
    let orders = hear::<StandbyOrders>().wait_for(Option::is_some).await.ok().and_then(|orders| orders.clone());
    let (orders, mut state) = (orders.ok_or(Error::Interrupted)?, RestoreState::default());
    let result = async {
        on_engine!(options.engine, &options.paths, |server| copy(server, &options, &orders, &mut state).await)
    };
    conclude(result.await, state)
}

async fn copy(
    server: impl ApplyArchive + Supervise,
    options: &Options,
    orders: &StandbyOrders,
    state: &mut RestoreState,
) -> Result<()> {
    let (data, staging) = (options.paths.data(), options.paths.staging());
    let noted = Note::read(&data, orders.since)?.map(|note| note.lineage);
    let held = noted.or(orders.holds.clone());
    let mut source = Source::open(access::require(&options.access)?, options)?;
    let has_archive = source.survey(held.as_ref(), Position(0)).await?;
    let Some(backup) = source.backup().filter(|_| has_archive) else {
        let (source, cure) = (&source.access.database, "take one, or check standby.source and the prefix");
        return Err(Error::Refused(format!(
            "the store has no backup of {source} that a standby can begin with; {cure}"
        )));
    };
    if held.as_ref().is_some_and(|held| !held.is_related_to(&source.lineage)) {
        return Err(Error::Refused(UNRELATED.into()));
    } else if source.is_spent(held.as_ref(), orders) {
        return Err(Error::Refused(format!("waiting for {} to be promoted", source.access.database)));
    }
    check_engine(backup, options.engine, server.version())?;
    check_creation_parameters(backup, &source.access.parameters)?;
    state.backup = Some(backup.name.clone());

    let unpacker = source.unpacker();
    with_progress(unpacker.backup(backup, &staging), &unpacker, backup.size, state).await?;
    server.prepare_copy(&staging, &backup.strays.clone().unwrap_or_default())?;
    let given = Head { epoch: backup.epoch, position: backup.to };
    Note::new(orders.since, source.lineage.clone(), backup.from, given).write(&staging)?;
    Ok(sync_file_system(&staging)?)
}
