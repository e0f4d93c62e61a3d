//! What a server's configuration follows from, and how a refusal of it is traced to one parameter.

use tokio::process::Command;

use super::Result;
use crate::protocol::{Networks, Objection, Parameters};
use crate::util::truncate;

pub(super) const MIB: u64 = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tuning {
    pub storage_bytes: u64,
    /// Without it, the engine's own settings for memory and connections apply.
    pub memory_bytes: Option<u64>,
    pub parameters: Parameters,
    /// Those that the declared extensions need preloaded.
    pub libraries: Vec<String>,
    pub networks: Networks,
    pub requires_tls: bool,
    pub has_streams: bool,
    pub room_for_readers: bool,
}

#[derive(Debug, PartialEq)]
pub enum Tuned {
    InForce,
    NeedsRestart,
    /// Some must stay as high as the primary has them.
    AwaitsPrimary,
    /// Only the running server could tell that this value is wrong.
    Refused(Objection),
}

impl Tuning {
    /// A part of the volume, in MiB.
    pub(super) fn share(&self, divisor: u64, least: u64, most: u64) -> u64 {
        (self.storage_bytes / divisor / MIB).clamp(least, most)
    }

    /// The user's parameters, over `derived` ones.
    pub(super) fn over(&self, derived: impl IntoIterator<Item = (&'static str, String)>) -> Parameters {
        derived.into_iter().map(|(name, value)| (name.into(), value)).chain(self.parameters.clone()).collect()
    }
}

/// Runs a check to its end. Gives whether it passed, and its standard output and standard error.
pub(super) async fn output_of(command: &mut Command) -> Result<(bool, String, String)> {
    let output = command.stdin(std::process::Stdio::null()).kill_on_drop(true).output().await?;
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ok((output.status.success(), out, err))
}

/// `complaint` gives what the server says against some parameters. If it has one against all of them, this finds the
/// first that draws the same alone. `names` gives the names that the server knows.
pub(super) async fn blame<C: Future<Output = Result<Option<String>>>>(
    parameters: &Parameters,
    complaint: impl Fn(Parameters) -> C,
    names: impl Future<Output = Result<Vec<String>>>,
) -> Result<Option<Objection>> {
    let Some(of_all) = complaint(parameters.clone()).await? else { return Ok(None) };
    let is_named = |name: &&String| of_all.to_lowercase().replace('-', "_").contains(*name);
    let (named, others): (Vec<_>, Vec<_>) = parameters.keys().partition(is_named);
    for name in named.into_iter().chain(others) {
        let alone = complaint([(name.clone(), parameters[name].clone())].into()).await?;
        if let Some(said) = alone.filter(|said| of_all.contains(said.split(". ").next().unwrap_or(said))) {
            return Ok(Some(objection(name, &said, &names.await?)));
        }
    }
    Ok(Some(Objection { name: None, problem: format!("the server refuses them together: {}", truncate(&of_all, 500)) }))
}

/// `known` are the server's names. One that isn't among them gets the nearest that is.
pub(super) fn objection(name: &str, said: &str, known: &[String]) -> Objection {
    let nearest = known.iter().min_by_key(|known| strsim::damerau_levenshtein(name, known));
    let problem = match nearest.filter(|nearest| *nearest != name) {
        Some(nearest) => format!("the server has no such parameter; the nearest is {nearest}"),
        None => format!("the server refuses the value; correct it: {}", truncate(said, 500)),
    };
    Objection { name: Some(name.into()), problem }
}
