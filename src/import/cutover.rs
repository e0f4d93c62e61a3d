//! Closes the source, takes the rest, and passes the point of no return; or opens the source again.

use std::time::Duration;

use super::course::Course;
use super::note::Stage;
use crate::engine::Error;
use crate::engine::import::{Halt, Result, Target, Transfer};
use crate::protocol::{ImportGoal, ImportStep};

/// For so long at most, neither side takes a write.
const PATIENCE: Duration = Duration::from_secs(30);
/// Each one breaks the sessions of the source's applications.
const MOST_CUTOVERS: u32 = 3;

impl<'a, T: Target, X: Transfer<'a>> Course<'a, T, X> {
    /// The copy is proven, and close behind the source. Gives whether clients may now enter.
    pub async fn cut_over_if_asked(&mut self) -> Result<bool> {
        if self.orders.borrow().goal != ImportGoal::CutOver {
            if self.note.cutovers > 0 {
                self.save(|note| note.cutovers = 0).await?;
            }
            self.report
                .step(ImportStep::Following, "the copy is proven; set spec.import.cutover to true when you are ready");
            return Ok(false);
        }
        let obstacle = match self.note.cutovers {
            MOST_CUTOVERS.. => Some(format!(
                "it was given up {MOST_CUTOVERS} times, the last since {}; set spec.import.cutover to false and back",
                self.note.failure
            )),
            _ => self.transfer.obstacle_to_cutover().await?,
        };
        if let Some(obstacle) = obstacle {
            self.report.step(ImportStep::Refused, &format!("the copy follows, but the cutover waits: {obstacle}"));
            tokio::time::sleep(Duration::from_millis(400)).await;
            return Ok(false);
        }
        self.cut_over().await.map(|()| true)
    }

    async fn cut_over(&mut self) -> Result<()> {
        let was_open = !self.transfer.is_closed().await?;
        let opened =
            self.job.orders.databases.iter().filter(|_| was_open).map(|database| database.name.clone()).collect();
        self.save(|note| {
            (note.cutovers, note.fence) = (note.cutovers + 1, Some(opened));
            note.failure = "it was interrupted".into();
        })
        .await?;
        self.report.step(ImportStep::CuttingOver, "closing the source, and taking the rest");
        let transfer = &mut self.transfer;
        let draining = async {
            transfer.fence().await?;
            transfer.catch_up().await?;
            transfer.check_schema().await?;
            transfer.take_the_rest().await
        };
        let late = || Halt::from(Error::Unexpected(format!("the cutover didn't finish within {PATIENCE:?}")));
        if let Err(halt) = tokio::time::timeout(PATIENCE, draining).await.unwrap_or_else(|_| Err(late())) {
            self.reopen_source().await?;
            if let Halt::Interrupted(error) = &halt {
                self.save(|note| note.failure = error.to_string()).await?;
            }
            return Err(halt);
        }
        // If this fails it may have taken effect all the same. So the source stays closed until the note is read again.
        self.save(|note| note.stage = Stage::Opened).await
    }

    /// Only for an import that is known not to have passed the point of no return.
    pub async fn reopen_source(&mut self) -> Result<()> {
        if let Some(opened) = &self.note.fence {
            self.transfer.unfence(opened).await?;
            self.save(|note| note.fence = None).await?;
        }
        Ok(())
    }
}
