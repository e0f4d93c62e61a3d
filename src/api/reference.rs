//! Takes the CRD, and gives the manual's page with every field.

use serde_json::Value;

const INTRODUCTION: &str = "\
# API reference

`database-operator reference` generates this page from the types. [database.md](database.md) says how the fields work together.
Where a field of the spec takes one of a few words, any letter case will do.
";

/// Kubernetes documents these types.
const FOREIGN: [&str; 4] = ["pod.affinity", "pod.securityContext", "pod.tolerations", "pod.topologySpreadConstraints"];

/// The contents of `docs/api.md`.
pub fn markdown() -> String {
    let crd = super::crd::with_exact_words();
    let table = |part: &str, opaque: &[&str]| {
        let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"][part];
        format!("\n## {part}\n\n| Field | Type | Meaning |\n| --- | --- | --- |\n{}", rows("", schema, opaque))
    };
    format!("{INTRODUCTION}{}{}", table("spec", &FOREIGN), table("status", &["replication"]))
}

/// The fields below those in `opaque` are left out.
fn rows(parent: &str, schema: &Value, opaque: &[&str]) -> String {
    let row = |(name, field): (&String, &Value)| {
        let path = format!("{parent}{name}");
        let is_required =
            schema["required"].as_array().is_some_and(|names| names.iter().any(|required| required == name));
        let default = field.get("default").map(|value| format!("default `{value}`"));
        let facts = [Some(kind(field)), is_required.then(|| "required".into()), default, limit(field)];
        let facts: Vec<_> = facts.into_iter().flatten().collect();
        let meaning = field["description"].as_str().unwrap_or_default().replace('\n', " ").replace('|', "\\|");
        let below = match field.get("items") {
            _ if opaque.contains(&path.as_str()) => String::new(),
            Some(items) => rows(&format!("{path}[]."), items, opaque),
            None => rows(&format!("{path}."), field, opaque),
        };
        format!("| `{path}` | {} | {meaning} |\n{below}", facts.join(", "))
    };
    schema["properties"].as_object().into_iter().flatten().map(row).collect()
}

fn kind(field: &Value) -> String {
    match (field["enum"].as_array(), field["type"].as_str()) {
        (Some(words), _) => {
            words.iter().filter_map(Value::as_str).map(|word| format!("`{word}`")).collect::<Vec<_>>().join(" or ")
        }
        (_, Some("array")) => "list".into(),
        (_, Some("object")) if field.get("additionalProperties").is_some() => "map".into(),
        (_, kind) => kind.unwrap_or("quantity").into(),
    }
}

fn limit(field: &Value) -> Option<String> {
    let units =
        [("maxLength", " characters"), ("maxItems", " entries"), ("maxProperties", " entries"), ("maximum", "")];
    units.iter().find_map(|(key, unit)| Some(format!("at most {}{unit}", field[key].as_f64()?)))
}
