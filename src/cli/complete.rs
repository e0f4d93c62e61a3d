//! Takes the words that are typed so far, and prints those that could follow, as kubectl's completion wants them.

use clap::{Arg, Command, FromArgMatches};

use crate::kubectl::Kubectl;

/// kubectl's directives: offer files too, or only what is listed.
const WITH_FILES: u8 = 0;
const ONLY_THESE: u8 = 4;

pub fn run(root: Command, words: &[String]) {
    let (typed, before) = words.split_last().map_or(("", words), |(last, rest)| (last.as_str(), rest));
    let found = candidates(root, before, typed);
    let directive = if found.is_some() { ONLY_THESE } else { WITH_FILES };
    found.into_iter().flatten().filter(|word| word.starts_with(typed)).for_each(|word| anstream::println!("{word}"));
    anstream::println!(":{directive}");
}

/// `None` for a file.
fn candidates(mut root: Command, before: &[String], typed: &str) -> Option<Vec<String>> {
    root.build();
    let (mut command, mut positionals, mut pending, mut flags) = (&root, Vec::new(), None::<&Arg>, Vec::new());
    for word in before {
        let is_named = |flag: &&Arg, name: &str| {
            flag.get_long().is_some_and(|long| name == format!("--{long}"))
                || flag.get_short().is_some_and(|short| name == format!("-{short}"))
        };
        if let Some(flag) = pending.take() {
            flags.push((flag, word.as_str()));
        } else if word.starts_with('-') {
            let (name, value) = word.split_once('=').map_or((word.as_str(), None), |(name, value)| (name, Some(value)));
            let flag = command.get_arguments().find(|flag| is_named(flag, name) && flag.get_action().takes_values());
            flags.extend(flag.zip(value));
            pending = flag.filter(|_| value.is_none());
        } else if let Some(subcommand) = command.find_subcommand(word) {
            command = subcommand;
        } else {
            positionals.push(word);
        }
    }
    let described = |word: String, help: Option<&clap::builder::StyledStr>| {
        format!("{word}\t{}", help.map(ToString::to_string).unwrap_or_default())
    };
    if pending.is_none() && typed.starts_with('-') {
        let shown = command.get_arguments().filter(|flag| !flag.is_hide_set());
        return Some(
            shown.filter_map(|flag| Some(described(format!("--{}", flag.get_long()?), flag.get_help()))).collect(),
        );
    }
    if pending.is_none() && command.has_subcommands() {
        return Some(
            command
                .get_subcommands()
                .map(|subcommand| described(subcommand.get_name().into(), subcommand.get_about()))
                .collect(),
        );
    }
    let Some(wanted) = pending.or_else(|| command.get_positionals().nth(positionals.len())) else {
        return Some(Vec::new());
    };

    let given = flags
        .iter()
        .filter(|(flag, _)| flag.is_global_set())
        .filter_map(|(flag, value)| Some(format!("--{}={value}", flag.get_long()?)));
    let parser = <Kubectl as clap::Args>::augment_args(clap::Command::new("").no_binary_name(true));
    let matches = parser.try_get_matches_from(given.chain(["--request-timeout=5s".into()]));
    let kubectl = matches.and_then(|matches| Kubectl::from_arg_matches(&matches)).unwrap_or_default();
    let status = || {
        positionals.first().and_then(|name| kubectl.database(name).ok()).map(|found| found.status).unwrap_or_default()
    };
    let listed =
        |arguments: &[&str]| kubectl.text(arguments).unwrap_or_default().split_whitespace().map(String::from).collect();
    Some(match wanted.get_id().as_str() {
        "file" | "kubeconfig" => return None,
        "name" => kubectl.database_names().unwrap_or_default(),
        "member" => status().members.into_iter().map(|member| member.name).collect(),
        "login" => status().users.into_iter().map(|user| user.name).collect(),
        "backup" => status().backups.into_iter().map(|backup| backup.name).chain(["latest".into()]).collect(),
        "namespace" => listed(&["get", "namespaces", "--output=jsonpath={.items[*].metadata.name}"]),
        "context" => listed(&["config", "get-contexts", "--output=name"]),
        _ => wanted.get_possible_values().iter().map(|value| value.get_name().into()).collect(),
    })
}
