//! Takes values, and gives text for people or for programs. Colours are dropped unless a terminal shows them.

use anstyle::{AnsiColor, Style};
use chrono::{DateTime, TimeDelta, Utc};
use serde::Serialize;

use crate::Result;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const DIM: Style = Style::new().dimmed();
pub const BOLD: Style = Style::new().bold();

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

#[derive(clap::Args)]
pub struct Output {
    /// Print the result for a program
    #[arg(short, long, ignore_case = true)]
    pub output: Option<Format>,
}

impl Output {
    pub fn render(&self, value: &impl Serialize, for_people: impl FnOnce() -> String) -> Result<String> {
        Ok(match self.output {
            Some(Format::Json) => serde_json::to_string_pretty(value)?,
            Some(Format::Yaml) => yaml(value)?.trim_end().into(),
            None => for_people(),
        })
    }

    pub fn print(&self, value: &impl Serialize, for_people: impl FnOnce() -> String) -> Result {
        anstream::println!("{}", self.render(value, for_people)?);
        Ok(())
    }
}

pub fn yaml(value: &impl Serialize) -> Result<String> {
    Ok(serde_saphyr::to_string(value)?)
}

pub fn paint(style: Style, text: impl std::fmt::Display) -> String {
    format!("{style}{text}{style:#}")
}

pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let header = (!header.is_empty()).then(|| header.iter().map(|title| paint(DIM, title)).collect());
    let rows: Vec<Vec<String>> = header.into_iter().chain(rows).collect();
    let width = |cell: &String| anstream::adapter::strip_str(cell).to_string().chars().count();
    let widest = |column: usize| rows.iter().filter_map(|row| row.get(column)).map(width).max().unwrap_or_default();
    let line = |row: &Vec<String>| {
        let pad = |(column, cell)| format!("{cell}{}", " ".repeat(widest(column) - width(cell) + 3));
        row.iter().enumerate().map(pad).collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub fn bytes(count: f64) -> String {
    let units = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)].map(|(unit, power)| (unit, 2f64.powi(power)));
    let fitting = units.into_iter().find(|(_, size)| count >= *size);
    fitting.map_or(format!("{count} B"), |(unit, size)| format!("{:.1} {unit}", count / size))
}

pub fn span(length: TimeDelta) -> String {
    match length.num_seconds().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", length.num_minutes()),
        7200..172_800 => format!("{}h", length.num_hours()),
        _ => format!("{}d", length.num_days()),
    }
}

pub fn ago(time: DateTime<Utc>) -> String {
    format!("{} ago", span(Utc::now() - time))
}

/// As `restore --time` takes it.
pub fn moment(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}
