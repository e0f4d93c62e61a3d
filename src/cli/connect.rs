//! `connect`: runs the engine's own client in a member's pod, so that it fits the server and needs no installing.

use std::io::IsTerminal;

use database_operator::api::Engine;
use database_operator::api::names::{DEFAULT_DATABASE, DEFAULT_USER, SERVER_CONTAINER};
use database_operator::manifests::RUN;
use database_operator::plan::secret_text;
use database_operator::util::random_id;
use k8s_openapi::api::core::v1::Secret;

use crate::kubectl::{Found, Kubectl};
use crate::screen::{DOUBTFUL, paint};
use crate::{Failure, Result};

/// The password reaches the pod on one exec's input, and so appears in no command line or audit log.
const STORE: &str = r#"umask 077; cat >"$0" && wc -c <"$0""#;
/// The dot keeps a final newline.
const LOG_IN: &str = r#"word=$(cat "$0" && echo .) && rm "$0" && export "$1=${word%.}" && shift && exec "$@""#;

#[derive(clap::Args)]
pub struct Options {
    /// The Database
    name: String,
    /// A user from spec.users
    #[arg(default_value = DEFAULT_USER)]
    login: String,
    /// The database in the server [default: the user's first]
    #[arg(long, short)]
    database: Option<String>,
    /// Connect to this member: a pod, or its number [default: the primary]
    #[arg(long, short)]
    member: Option<String>,
    /// For emergencies: log in as the server's superuser, which works also while clients are refused
    #[arg(long, conflicts_with = "login")]
    superuser: bool,
    /// For psql or mysql
    #[arg(last = true)]
    arguments: Vec<String>,
}

pub fn run(kubectl: &Kubectl, options: &Options) -> Result {
    let found = kubectl.database(&options.name)?;
    if found.database.spec.hibernate {
        found.check_awake()?;
    }
    let no_primary =
        || Failure::new(format!("{} has no primary just now", options.name), "name a member with --member");
    let pod = match &options.member {
        Some(member) => found.member(member)?,
        None => found.status.primary_instance.clone().ok_or_else(no_primary)?,
    };
    let engine = found.database.spec.engine;
    let (superuser, password_variable) = match engine {
        Engine::Postgresql => ("postgres", "PGPASSWORD"),
        Engine::Mysql => ("root", "MYSQL_PWD"),
    };
    let exec = ["exec", &pod, "--container", SERVER_CONTAINER, "--stdin"];
    let client = if options.superuser {
        anstream::eprintln!(
            "{} what the superuser changes about replication can lose commits",
            paint(DOUBTFUL, "warning:")
        );
        client(engine, RUN, superuser, options.database.as_deref().unwrap_or(DEFAULT_DATABASE))
    } else {
        let secret = secret_of(kubectl, &found, &options.login)?;
        let key = |key| secret_text(&secret, key).unwrap_or_default();
        let file = format!("{RUN}/login-{}", random_id());
        deliver(kubectl, &[&exec[..], &["--", "sh", "-c", STORE, &file]].concat(), key("password"))?;
        let client =
            client(engine, "127.0.0.1", &options.login, options.database.as_deref().unwrap_or(key("database")));
        ["sh", "-c", LOG_IN, &file, password_variable].map(String::from).into_iter().chain(client).collect()
    };
    let terminal = (std::io::stdin().is_terminal() && std::io::stdout().is_terminal()).then_some("--tty");
    let words = client.iter().chain(&options.arguments).map(String::as_str);
    kubectl.hand_over(&exec.into_iter().chain(terminal).chain(["--"]).chain(words).collect::<Vec<_>>())
}

/// A busy container runtime may close an exec's input before it has passed it on.
fn deliver(kubectl: &Kubectl, exec: &[&str], password: &str) -> Result {
    for _ in 0..3 {
        if kubectl.feed(exec, password.as_bytes())?.trim().parse() == Ok(password.len()) {
            return Ok(());
        }
    }
    Err(Failure::new("the password didn't reach the pod", "try again, or name another member with --member"))
}

fn secret_of(kubectl: &Kubectl, found: &Found, login: &str) -> Result<Secret> {
    let declared = found.status.users.iter().map(|user| (user.name.clone(), user.secret_name.clone()));
    let (users, secrets): (Vec<_>, Vec<_>) =
        [(DEFAULT_USER.into(), found.names.credentials_secret())].into_iter().chain(declared).unzip();
    let unknown = || Failure::unknown(format!("{} has no user {login}", found.names.name), login, &users);
    let name = &secrets[users.iter().position(|user| user == login).ok_or_else(unknown)?];
    kubectl
        .get("secrets", name)?
        .ok_or_else(|| Failure::new(format!("the Secret {name} doesn't exist yet"), found.command("status", "")))
}

/// `host` is an address, or the directory of the socket.
fn client(engine: Engine, host: &str, login: &str, database: &str) -> Vec<String> {
    let mysql_host = if host == RUN { format!("--socket={RUN}/mysql.sock") } else { format!("--host={host}") };
    match engine {
        // As a flag, a name with = in it would be a connection string.
        Engine::Postgresql => vec![
            "env".into(),
            format!("PGDATABASE={database}"),
            "psql".into(),
            format!("--host={host}"),
            format!("--username={login}"),
        ],
        Engine::Mysql => vec!["mysql".into(), format!("--database={database}"), mysql_host, format!("--user={login}")],
    }
}
