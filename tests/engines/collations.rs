//! A PostgreSQL member admits no client while its image sorts text differently than its indexes are sorted.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use database_operator::api::Engine;

use crate::accounts;
use crate::common::group::Group;
use crate::common::{eventually, refused, same};

/// As in the C library of Debian 11, the characters above U+FFFF don't come last.
const OLD_ORDER: &str = "\
LC_COLLATE
order_start forward
UNDEFINED
<U0001>
..
<U024F>
order_end
END LC_COLLATE
";

/// Gives the same programs with another C.UTF-8, so that no version shows the difference.
fn with_another_order(group: &Group) -> PathBuf {
    let image = group.workspace.path().join("image");
    let (programs, locale) = (image.join("bin"), image.join("C.utf8"));
    fs::create_dir_all(&programs).unwrap();
    fs::write(image.join("source"), OLD_ORDER).unwrap();
    let characters: String = (0..0x80u32).map(|n| format!("<U{n:04X}> \\x{n:02x}\n")).collect();
    let wide: String =
        (0x80..0x250u32).map(|n| format!("<U{n:04X}> \\x{:02x}\\x{:02x}\n", 0xc0 | n >> 6, 0x80 | n & 0x3f)).collect();
    fs::write(
        image.join("charmap"),
        format!("<code_set_name> UTF-8\n<mb_cur_min> 1\n<mb_cur_max> 6\nCHARMAP\n{characters}{wide}END CHARMAP\n"),
    )
    .unwrap();
    // It complains of the categories that are left out, and writes them all the same.
    let made = Command::new("localedef")
        .args(["-c", "-i", "source", "-f", "./charmap", "./made"])
        .current_dir(&image)
        .output();
    assert!(Command::new("cp").args(["-r", "/usr/lib/locale/C.utf8"]).arg(&locale).status().unwrap().success());
    fs::copy(image.join("made/LC_COLLATE"), locale.join("LC_COLLATE")).unwrap_or_else(|_| panic!("{made:?}"));

    for tool in ["pg_controldata", "initdb"] {
        symlink(group.programs.join(tool), programs.join(tool)).unwrap();
    }
    let script = format!("#!/bin/sh\nLOCPATH={} exec {}/postgres \"$@\"\n", image.display(), group.programs.display());
    fs::write(programs.join("postgres"), script).unwrap();
    fs::set_permissions(programs.join("postgres"), fs::Permissions::from_mode(0o755)).unwrap();
    programs
}

async fn restart(group: &mut Group, member: u8, programs: &PathBuf, meanwhile: impl FnOnce(&Group)) {
    group.stop(member).await;
    meanwhile(group);
    group.programs.clone_from(programs);
    group.cluster.lock().unwrap().members.get_mut(&member).unwrap().state = None;
    group.start_agent(member);
}

async fn await_refusal(group: &Group, member: u8, said: &str) {
    let problem = || group.cluster.lock().unwrap().members[&member].state.as_ref()?.data.changed_collations.clone();
    eventually("the agent says why", 30, async || problem().filter(|problem| problem.contains(said)).ok_or(problem()))
        .await;
    refused(group.user("AppUser").at(group.addresses[&member]).run("SELECT 1").await, &["rejects connection"]).unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn postgresql_serves_no_index_under_another_order() {
    let mut group = Group::start(Engine::Postgresql, "17.10", 3).await;
    group.sync(&accounts::basic()).await;
    let tables = "CREATE TABLE words (w text PRIMARY KEY); CREATE TABLE names (n text COLLATE \"C\"); \
                  CREATE INDEX early_names ON names (n) WHERE n COLLATE unicode < 'm'";
    group.user("AppUser").run(tables).await.unwrap();
    let (member, same, other) = (group.replicas()[0], group.programs.clone(), with_another_order(&group));
    let (notes, stored) =
        (group.volume(member).join("data/database_operator.collations"), group.volume(member).join("member.json"));

    restart(&mut group, member, &other, |_| {}).await;
    await_refusal(
        &group,
        member,
        "the collation default of the database app gives another order (indexes: public.words_pkey)",
    )
    .await;

    // A volume of the first release has no notes, and a version in its catalog may be stale.
    let stale = "UPDATE pg_collation SET collversion = '1.0' WHERE collname = 'unicode'";
    group.superuser(group.primary()).run(stale).await.unwrap();
    restart(&mut group, member, &same, |_| fs::remove_file(&notes).unwrap()).await;
    group.await_whole().await;

    // The same volume, after an image with another ICU.
    restart(&mut group, member, &same, |_| {
        fs::remove_file(&notes).unwrap();
        fs::write(&stored, fs::read_to_string(&stored).unwrap().replace("PostgreSQL 17.10", "PostgreSQL 17.9"))
            .unwrap();
    })
    .await;
    await_refusal(&group, member, "the collation unicode of the database app was 1.0").await;
    await_refusal(&group, member, "(indexes: public.early_names)").await;

    // An accepted order is the data's own from then on.
    group.cluster.lock().unwrap().settings.accepts_collation_change = true;
    restart(&mut group, member, &other, |_| {}).await;
    group.await_whole().await;
    group.cluster.lock().unwrap().settings.accepts_collation_change = false;
    restart(&mut group, member, &other, |_| {}).await;
    group.await_whole().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn postgresql_rebuilds_indexes_for_another_order() {
    // From 17 on, no index's function can count on the search path.
    let mut group = Group::start(Engine::Postgresql, "13.23", 3).await;
    group.sync(&accounts::basic()).await;
    let tables = "CREATE TABLE words (w text PRIMARY KEY, j jsonb UNIQUE, n int UNIQUE); \
                  INSERT INTO words SELECT chr(n), to_jsonb(chr(n)), n FROM generate_series(33, 2000) n; \
                  CREATE FUNCTION folded(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT lower($1)'; \
                  CREATE FUNCTION key(text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN folded($1); END'; \
                  CREATE INDEX ON words (key(w)); \
                  CREATE TABLE split (w text) PARTITION BY RANGE (w); \
                  CREATE TABLE early PARTITION OF split FOR VALUES FROM (MINVALUE) TO ('m'); \
                  CREATE TABLE late PARTITION OF split FOR VALUES FROM ('m') TO (MAXVALUE); \
                  INSERT INTO split VALUES ('a'), ('z'), (chr(2000))";
    group.user("AppUser").run(tables).await.unwrap();
    let files = "SELECT relfilenode FROM pg_class WHERE relname ~ '^words_.*key$' ORDER BY relname";
    group.superuser(0).run("CREATE EXTENSION amcheck").await.unwrap();
    let (before, other) = (group.superuser(0).run(files).await.unwrap(), with_another_order(&group));
    let check = "SELECT bt_index_check(indexrelid, true) FROM pg_index WHERE indrelid = 'words'::regclass";

    // As in a rollout, but the old image's replica is still open when the primary changes.
    restart(&mut group, 1, &other, |_| {}).await;
    await_refusal(&group, 1, "gives another order").await;
    refused(group.superuser(1).run(check).await, &["invariant violated"]).unwrap();
    let names_it = |problem: &String| problem.contains("rows of the partition public.late");
    eventually("it finds the row", 30, async || group.state(1).problem.filter(names_it).ok_or(group.state(1))).await;
    assert!(!group.state(1).data.could_rebuild);
    group.user("AppUser").run("DELETE FROM late WHERE w <> 'z'").await.unwrap();
    eventually("it is content", 30, async || {
        same(group.state(1).data.could_rebuild && group.state(1).problem.is_none(), true)
    })
    .await;
    group.cluster.lock().unwrap().members.get_mut(&0).unwrap().outdated = true;
    group.switch_over(1).await;
    group.superuser(1).run(check).await.unwrap();
    let after = group.superuser(1).run(files).await.unwrap();
    assert_eq!(before.lines().zip(after.lines()).map(|(old, new)| old != new).collect::<Vec<_>>(), [true, false, true]);

    for member in [0, 2] {
        await_refusal(&group, member, "gives another order").await;
    }
    for member in [0, 2] {
        restart(&mut group, member, &other, |_| {}).await;
    }
    group.await_whole().await;
    group.superuser(2).run(check).await.unwrap();
}
