//! The spec's fields that take one of a few words. Letter case doesn't count in them, so `MySQL` is `mysql`.

use clap::ValueEnum;
use serde::{Deserialize, Deserializer, de};
use serde_json::{Value, json};

use super::{
    Allowance, DeletionPolicy, Durability, Engine, Hold, ImportMode, LocaleProvider, Privileges, ServiceType, TlsMode,
};

macro_rules! decode_in_any_case {
    ($($word:ty),*) => {$(
        impl<'de> Deserialize<'de> for $word {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let ignore_case = true;
                ValueEnum::from_str(&String::deserialize(deserializer)?, ignore_case).map_err(de::Error::custom)
            }
        }
    )*};
}

decode_in_any_case!(
    Allowance,
    DeletionPolicy,
    Durability,
    Engine,
    Hold,
    ImportMode,
    LocaleProvider,
    Privileges,
    ServiceType,
    TlsMode
);

/// Turns each `enum` in a schema, which the API server compares exactly, into a rule.
pub(super) fn admit_any_case(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    if let Some(Value::Array(words)) = schema.remove("enum") {
        let words: Vec<_> = words.iter().filter_map(Value::as_str).collect();
        let rule = format!("self.lowerAscii() in ['{}']", words.join("', '").to_lowercase());
        let choice = format!("one of {}", words.join(", "));
        let mut rules = vec![json!({"rule": rule, "message": format!("must be {choice}")})];
        rules.extend(schema.get("x-kubernetes-validations").and_then(Value::as_array).cloned().unwrap_or_default());
        let described = schema.get("description").and_then(Value::as_str).unwrap_or_default();
        let lists_them = words.iter().all(|word| described.contains(word));
        let addition =
            if lists_them { "Any letter case will do.".into() } else { format!("It is {choice}, in any letter case.") };
        let description = format!("{described} {addition}");
        schema.insert("description".into(), description.trim_start().into());
        schema.insert("x-kubernetes-validations".into(), rules.into());
        // The API server needs a bound to estimate what the rules cost.
        schema.insert("maxLength".into(), 32.into());
    }
    schema.get_mut("items").into_iter().for_each(admit_any_case);
    let fields = schema.get_mut("properties").and_then(Value::as_object_mut);
    fields.into_iter().flat_map(|fields| fields.values_mut()).for_each(admit_any_case);
}
