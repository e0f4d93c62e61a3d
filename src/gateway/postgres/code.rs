//! Takes a database's functions, and gives which of them may change the session that runs them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::mentions::{Mentions, hash_of};
use super::server::query;
use super::session::Server;
use crate::gateway::conversation::Link;
use crate::gateway::ending::{Obstacle, Result};
use crate::gateway::knowledge::Learnt;
use crate::gateway::socket::Socket;

/// Changes with all that code.sql reads.
const VERSION: &str = "\
    SELECT concat(count(*), ' ', sum(xmin::text::bigint)) FROM (\
    SELECT xmin FROM pg_catalog.pg_proc WHERE oid >= 16384 UNION ALL SELECT xmin FROM pg_catalog.pg_rewrite \
    UNION ALL SELECT xmin FROM pg_catalog.pg_trigger UNION ALL SELECT xmin FROM pg_catalog.pg_attrdef \
    UNION ALL SELECT xmin FROM pg_catalog.pg_policy) versions (xmin)";

#[derive(Default)]
pub struct Code {
    version: Vec<Vec<Vec<u8>>>,
    pub custom_settings: BTreeSet<String>,
    pub changes_state: Reach,
    pub sets_unknown: Reach,
    pub keeps_other_state: Reach,
}

/// Some functions, with all that call them.
#[derive(Default)]
pub struct Reach {
    functions: BTreeSet<u64>,
    /// A trigger, a view or the like runs one of them, so that any statement may.
    is_indirect: bool,
}

struct Function {
    name: u64,
    is_indirect: bool,
    mentions: Mentions,
}

impl Reach {
    fn of(all: &[Function], holds: impl Fn(&Mentions) -> bool) -> Self {
        let mut callers = BTreeMap::<u64, Vec<&Function>>::new();
        for function in all {
            function.mentions.calls.iter().for_each(|called| callers.entry(*called).or_default().push(function));
        }
        let (mut reach, mut found): (_, Vec<_>) =
            (Self::default(), all.iter().filter(|one| holds(&one.mentions)).collect());
        while let Some(function) = found.pop() {
            reach.is_indirect |= function.is_indirect;
            reach.functions.insert(function.name);
            found.extend(callers.remove(&function.name).unwrap_or_default());
        }
        reach
    }

    /// `None` stands for any function.
    pub fn is_reached_by(&self, calls: Option<&BTreeSet<u64>>) -> bool {
        self.is_indirect || calls.map_or(!self.functions.is_empty(), |calls| !calls.is_disjoint(&self.functions))
    }
}

impl Function {
    fn of(row: &[Vec<u8>]) -> Option<Self> {
        let [name, kind, is_indirect, body] = row else { return None };
        let (name, is_indirect) = (hash_of(&hex::decode(name).ok()?), is_indirect == b"t");
        let opaque = |obstacle| Mentions { changes_state: true, obstacle, ..Mentions::default() };
        Some(match &kind[..] {
            b"sql" => Self { name, is_indirect, mentions: Mentions::of_function(&hex::decode(body).ok()?) },
            // Those that defaults and indexes use, such as uuid_generate_v4, change nothing.
            b"compiled" => Self { name, is_indirect: false, mentions: opaque(None) },
            // Python and Perl keep variables for as long as the session.
            _ => Self { name, is_indirect, mentions: opaque(Some(Obstacle::Other)) },
        })
    }
}

/// The code as it has been at some moment after `since`. `None` if the server wouldn't show it.
pub async fn learn(
    learnt: &Learnt<Arc<Code>>,
    since: Instant,
    link: &mut Link<Server>,
    client: &mut Socket,
) -> Result<Option<Arc<Code>>> {
    let _turn = learnt.asking.lock().await;
    let (last, now) = (learnt.last(), Instant::now());
    if let Some((_, code)) = last.as_ref().filter(|(asked_at, _)| *asked_at >= since) {
        return Ok(Some(Arc::clone(code)));
    }
    let Ok(version) = query(link, client, VERSION.as_bytes()).await? else { return Ok(None) };
    let code = match last.map(|(_, code)| code) {
        Some(code) if code.version == version => code,
        former => {
            let rows = query(link, client, include_bytes!("code.sql")).await?;
            let functions =
                rows.ok().and_then(|rows| rows.iter().map(|row| Function::of(row)).collect::<Option<Vec<_>>>());
            let Some(functions) = functions else { return Ok(None) };
            // What a function has set stays set when the function is dropped.
            let earlier = former.iter().flat_map(|former| &former.custom_settings);
            Arc::new(Code {
                version,
                custom_settings: functions
                    .iter()
                    .flat_map(|one| &one.mentions.settings)
                    .chain(earlier)
                    .cloned()
                    .collect(),
                changes_state: Reach::of(&functions, |mentions| mentions.changes_state || mentions.reads_sequences),
                sets_unknown: Reach::of(&functions, |mentions| mentions.obstacle == Some(Obstacle::UnknownSetting)),
                keeps_other_state: Reach::of(&functions, |mentions| mentions.obstacle == Some(Obstacle::Other)),
            })
        }
    };
    learnt.set(now, Arc::clone(&code));
    Ok(Some(code))
}
