//! Takes the values that are read at a scrape, and gives the page that Prometheus gets.

use std::collections::BTreeMap;
use std::fmt;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

/// A name, and what it means. The name of a counter ends in `_total`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Metric(pub &'static str, pub &'static str);

type Labels = Vec<(&'static str, String)>;

#[derive(Clone, Debug, Default)]
pub struct Samples {
    shared: Labels,
    values: BTreeMap<Metric, BTreeMap<Labels, f64>>,
}

/// The encoder writes a value as it is, and users name their databases as they like.
fn escaped(labels: &[(&'static str, &str)]) -> Labels {
    let escape = |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    labels.iter().map(|(name, value)| (*name, escape(value))).collect()
}

impl Samples {
    /// Every sample that is added from now on has these labels too.
    pub fn label_with(&mut self, labels: &[(&'static str, &str)]) {
        self.shared = escaped(labels);
    }

    /// Values with the same labels add up.
    pub fn add(&mut self, metric: Metric, labels: &[(&'static str, &str)], value: impl Into<f64>) {
        let labels = [self.shared.clone(), escaped(labels)].concat();
        *self.values.entry(metric).or_default().entry(labels).or_default() += value.into();
    }

    /// These samples after the metrics of `kept`, with `prefix` before their names.
    pub fn page(self, prefix: &str, kept: &Registry) -> Response {
        let (mut page, mut read) = (String::new(), Registry::with_prefix(prefix));
        read.register_collector(Box::new(self));
        match text::encode_registry(&mut page, kept).and_then(|()| text::encode(&mut page, &read)) {
            Ok(()) => ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], page)
                .into_response(),
            Err(fmt::Error) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    }
}

impl Collector for Samples {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (Metric(name, help), samples) in &self.values {
            let counted = name.strip_suffix("_total");
            let kind = if counted.is_some() { MetricType::Counter } else { MetricType::Gauge };
            let mut family = encoder.encode_descriptor(counted.unwrap_or(name), help, None, kind)?;
            for (labels, value) in samples {
                let sample = family.encode_family(labels)?;
                match counted {
                    Some(_) => ConstCounter::new(*value).encode(sample)?,
                    None => ConstGauge::new(*value).encode(sample)?,
                }
            }
        }
        Ok(())
    }
}
