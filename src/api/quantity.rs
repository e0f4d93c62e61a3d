//! Takes a Kubernetes quantity such as `10Gi`, and gives its value.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A quantity as it was typed. Kubernetes' own `IntOrString` holds no number above 2 Gi.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Amount {
    Number(i64),
    Text(String),
}

impl Amount {
    pub fn text(&self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Text(text) => text.clone(),
        }
    }
}

impl JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "maxLength": 32})
    }
}

/// The value in thousandths, rounded up as Kubernetes does. `None` if it is no quantity, negative or absurdly large.
pub fn millis(quantity: &str) -> Option<u128> {
    let quantity = quantity.strip_prefix('+').unwrap_or(quantity);
    let end = quantity.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(quantity.len());
    let (number, suffix) = quantity.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let position = |units: [&str; 6]| (1..).zip(units).find(|(_, unit)| *unit == suffix).map(|(power, _)| power);
    let (binary, decimal): (u32, i32) = match (position(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]), suffix) {
        (Some(power), _) => (10 * power, 0),
        (None, "") => (0, 0),
        (None, "m") => (0, -3),
        _ => match position(["k", "M", "G", "T", "P", "E"]) {
            Some(power) => (0, 3 * power.cast_signed()),
            None => (0, suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into()),
        },
    };
    let exponent = decimal + 3 - i32::try_from(fraction.len()).ok()?;
    let (scaled, power) = (digits.checked_mul(1 << binary)?, 10u128.checked_pow(exponent.unsigned_abs())?);
    if exponent >= 0 { scaled.checked_mul(power) } else { Some(scaled.div_ceil(power)) }
}

/// The value in whole units, rounded up.
pub fn bytes(quantity: &str) -> Option<u64> {
    millis(quantity)?.div_ceil(1000).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_size_gives_its_bytes() {
        for (text, value) in [
            ("10Gi", 10 << 30),
            ("1.5Gi", 3 << 29),
            ("10G", 10_000_000_000),
            ("1e9", 1_000_000_000),
            ("1E", 10u64.pow(18)),
            (".5Ki", 512),
            ("1500m", 2),
            ("+42", 42),
        ] {
            assert_eq!(bytes(text), Some(value), "{text}");
        }
    }

    #[test]
    fn what_is_no_quantity_gives_nothing() {
        for text in ["", "Gi", "10GB", "10gi", "10 Gi", "-1", "1.2.3", "1e999", "99999999999Ei"] {
            assert_eq!(bytes(text), None, "{text}");
        }
    }
}
