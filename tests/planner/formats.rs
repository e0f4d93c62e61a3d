//! What is generated is up to date, and what a release stored still opens.

use std::fs;

use database_operator::agent::volume::Volume;
use database_operator::api::{Database, crd, reference};
use database_operator::engine::Paths;
use database_operator::protocol::{MemberId, MemberState, digest};
use serde_json::{Value, json};

use crate::world::World;

#[test]
fn the_crd_files_are_not_stale() {
    for file in ["crds/databases.yaml", "charts/database-operator/files/databases.yaml"] {
        let stored = fs::read_to_string(format!("{}/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert!(stored == crd::yaml().unwrap(), "run: cargo run -- crd > {file}");
    }
}

#[test]
fn the_api_reference_is_not_stale() {
    assert!(include_str!("../../docs/api.md") == reference::markdown(), "run: cargo run -- reference > docs/api.md");
}

#[test]
fn every_field_has_a_description() {
    fn undescribed(path: &str, schema: &Value) -> Vec<String> {
        let fields = schema["properties"].as_object().or(schema["items"]["properties"].as_object());
        let each = |(name, field): (&String, &Value)| {
            let path = format!("{path}.{name}");
            undescribed(&path, field).into_iter().chain(field["description"].is_null().then_some(path))
        };
        fields.into_iter().flatten().flat_map(each).collect()
    }
    assert_eq!(undescribed("", &crd::definition()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]), [""; 0]);
}

/// Later releases may add fields, but must keep all that is in `stored`.
fn assert_kept(now: &Value, stored: &Value) {
    match stored {
        Value::Object(fields) => fields.iter().for_each(|(key, value)| assert_kept(&now[key], value)),
        Value::Array(items) => items.iter().enumerate().for_each(|(index, item)| assert_kept(&now[index], item)),
        _ => assert_eq!(now, stored),
    }
}

#[test]
fn released_messages_and_objects_decode_whole() {
    let (state, database) =
        (include_str!("../fixtures/member-state-1.json"), include_str!("../fixtures/database-1.json"));
    assert_kept(&json!(serde_json::from_str::<MemberState>(state).unwrap()), &serde_json::from_str(state).unwrap());
    assert_kept(&json!(serde_json::from_str::<Database>(database).unwrap()), &serde_json::from_str(database).unwrap());
}

/// Another hash would replace every pod, and another digest would never match a running agent's.
#[test]
fn a_released_database_keeps_the_hash_of_its_pods_and_the_digest_of_its_parameters() {
    let (mut world, stored) = (World::new(3), include_str!("../fixtures/database-1.json"));
    let database: Database = serde_json::from_str(stored).unwrap();
    world.edit(json!({"spec": database.spec}));
    world.edit(json!({"spec": {"paused": null, "hibernate": null}}));
    world.settle();
    let template = &json!(*world.0.children.stateful_sets["db"])["spec"]["template"];
    assert_eq!(template["metadata"]["annotations"]["db.example.com/pod-settings"], "a519ceb63aa2fadb");
    let state: MemberState = serde_json::from_str(include_str!("../fixtures/member-state-1.json")).unwrap();
    assert_eq!(state.configuration.unwrap().parameters, Some(digest(&database.status.unwrap().applied_parameters)));
}

#[test]
fn a_released_volume_opens_as_the_same_member_unless_it_is_no_longer_that() {
    let fixture: Value = serde_json::from_str(include_str!("../fixtures/member-1.json")).unwrap();
    let open = |edit: fn(&mut Value), with_data: bool, ordinal| {
        let directory = tempfile::tempdir().unwrap();
        let paths = Paths { volume: directory.path().into(), run_dir: "unused".into(), tls_dir: "unused".into() };
        let mut stored = fixture.clone();
        edit(&mut stored);
        fs::write(paths.volume.join("member.json"), stored.to_string()).unwrap();
        fs::create_dir(if with_data { paths.data() } else { paths.staging() }).unwrap();
        let volume = Volume::open(&paths, ordinal).map_err(|error| error.to_string())?;
        assert!(Volume::open(&paths, ordinal).err().unwrap().to_string().contains("another agent"));
        assert_kept(&json!(volume.stored.assignment), &fixture["assignment"]);
        Ok::<_, String>((
            volume.stored.id == MemberId::try_from(fixture["id"].as_str().unwrap().to_string()).unwrap(),
            volume.has_data(),
        ))
    };
    assert_eq!(open(|_| {}, true, 1), Ok((true, true)));
    assert_eq!(open(|_| {}, true, 2), Ok((false, true)), "a copy on another pod");
    assert_eq!(open(|_| {}, false, 1), Ok((false, false)), "its data was removed");
    assert_eq!(open(|stored| stored["spoiled"] = json!(true), true, 1), Ok((true, false)), "a rewind was cut short");
    assert!(open(|stored| stored["format"] = json!(2), true, 1).unwrap_err().contains("needs a newer operator"));
    assert!(open(|stored| *stored = json!({}), true, 1).unwrap_err().contains("is damaged"));
}

#[test]
fn a_data_directory_that_cannot_be_read_is_not_taken_for_an_empty_one() {
    let directory = tempfile::tempdir().unwrap();
    let paths = Paths { volume: directory.path().into(), run_dir: "unused".into(), tls_dir: "unused".into() };
    std::os::unix::fs::symlink(paths.data(), paths.data()).unwrap();
    assert!(Volume::open(&paths, 0).unwrap().has_data());
}

/// The old data has a file `old`, and the new a file `new`.
#[test]
fn a_crash_at_any_point_of_adopting_converted_data_leaves_the_same_member_with_the_new() {
    let mut stored: Value = serde_json::from_str(include_str!("../fixtures/member-1.json")).unwrap();
    stored["conversion"] = json!({"attempt": {"epoch": 1, "revision": 9}, "isWhole": true});
    (stored["series"], stored["convertedSeries"]) = (json!("postgresql 18"), json!("postgresql 18"));
    for (old, new) in [("data", "upgrade/data"), ("upgrade/old", "upgrade/data"), ("upgrade/old", "data")] {
        let directory = tempfile::tempdir().unwrap();
        let paths = Paths { volume: directory.path().into(), run_dir: "unused".into(), tls_dir: "unused".into() };
        fs::write(paths.volume.join("member.json"), stored.to_string()).unwrap();
        for (place, file) in [(old, "old"), (new, "new")] {
            fs::create_dir_all(paths.volume.join(place)).unwrap();
            fs::write(paths.volume.join(place).join(file), "").unwrap();
        }
        let volume = Volume::open(&paths, 1).unwrap();
        assert!(paths.data().join("new").exists() && !paths.data().join("old").exists(), "{old} {new}");
        assert_eq!((json!(volume.stored.id), volume.format().conversion), (stored["id"].clone(), None));
    }
}
