//! Seeded properties of what is parsed or quoted outside the engines.

use std::str::FromStr;

use chrono::{DateTime, Datelike, TimeDelta, Timelike, Utc};
use database_operator::api::{Engine, Schedule, is_older, quantity, size_in_bytes};
use database_operator::manifests::secrets;
use database_operator::plan::secret_text;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::text::awkward;
use crate::world::World;

#[test]
fn each_engines_driver_reads_from_a_uri_the_password_that_went_in() {
    let (mut random, mut desired) = (StdRng::seed_from_u64(1), World::new(1).0.desired);
    for engine in [Engine::Postgresql, Engine::Mysql].repeat(500) {
        let password = awkward(&mut random);
        desired.engine = engine;
        let secret = secrets::account(&desired, &desired.accounts[0], &password, "", true, false);
        let uri = secret_text(&secret, "uri").unwrap();
        let read = match engine {
            Engine::Postgresql => tokio_postgres::Config::from_str(uri).unwrap().get_password().map(Vec::from),
            Engine::Mysql => mysql_async::Opts::from_url(uri).unwrap().pass().map(Vec::from),
        };
        assert_eq!(read, Some(password.into()), "{uri}");
    }
}

/// A field of a schedule, and the values that it stands for.
fn field(random: &mut StdRng, least: u32, most: u32) -> (String, Vec<u32>) {
    // No later day is in every month.
    let (first, step) = (random.random_range(least..=most.min(28)), random.random_range(2..5));
    let last = random.random_range(first..=most);
    match random.random_range(0..5) {
        0 => (format!("{first},{last}"), vec![first, last]),
        1 => (format!("{first}-{last}/{step}"), (first..=last).step_by(step).collect()),
        2 => (format!("*/{step}"), (least..=most).step_by(step).collect()),
        _ => ("*".into(), (least..=most).collect()),
    }
}

#[test]
fn a_schedule_fires_at_the_first_minute_that_its_fields_match() {
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..300 {
        let fields = [(0, 59), (0, 23), (1, 31), (1, 12), (0, 6)].map(|(least, most)| field(&mut random, least, most));
        let [minutes, hours, days, months, weekdays] = &fields;
        let text = fields.iter().map(|field| field.0.as_str()).collect::<Vec<_>>().join(" ");
        let is_its_day = |time: &DateTime<Utc>| {
            let day = days.1.contains(&time.day());
            let weekday = weekdays.1.contains(&time.weekday().num_days_from_sunday());
            let date = if days.0 == "*" || weekdays.0 == "*" { day && weekday } else { day || weekday };
            date && months.1.contains(&time.month())
        };
        let start = DateTime::from_timestamp(random.random_range(20_000..21_000) * 86_400, 0).unwrap();
        let dates = (0..).map(|days| start + TimeDelta::days(days)).filter(is_its_day);
        let mut times = dates.flat_map(|date| (0..1440).map(move |minute| date + TimeDelta::minutes(minute)));
        let first =
            times.find(|time| *time > start && hours.1.contains(&time.hour()) && minutes.1.contains(&time.minute()));
        assert_eq!(
            Schedule::parse(&text, jiff::tz::TimeZone::UTC).unwrap().after(start),
            first,
            "{text} after {start}"
        );
    }
}

#[test]
fn versions_are_ordered_by_their_numbers_whatever_follows_them() {
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..2000 {
        let [own, other] = [0; 2].map(|_| [8..10, 0..2, 8..12].map(|range| random.random_range::<u32, _>(range)));
        let [tag, running] = [own, other].map(|[a, b, c]| format!("{a}.{b}.{c}-{}", awkward(&mut random)));
        assert_eq!(is_older(&tag, &running), own < other, "{tag} {running}");
        let stays = Engine::Mysql.version_change(&tag, &running) == database_operator::api::VersionChange::WithinSeries;
        assert_eq!(stays, own[..2] == other[..2], "{tag} {running}");
    }
}

#[test]
fn a_size_is_its_number_times_its_unit_and_nothing_with_a_stray_sign_is_one() {
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..2000 {
        let (number, power) = (random.random_range(0..1_000_000u64), random.random_range(0..3usize));
        let (unit, bytes) = (["M", "G", "T"][power], Some(number << (20 + 10 * power)));
        assert_eq!(quantity::bytes(&format!("{number}{unit}i")), bytes);
        assert_eq!(size_in_bytes(&format!("{number} {unit}b"), 1), bytes);
        assert_eq!(quantity::bytes(&format!("{number}{unit}")), Some(number * 1000u64.pow(2 + power as u32)));
        let stray = format!("{number}{unit}{};", awkward(&mut random));
        assert_eq!((quantity::bytes(&stray), size_in_bytes(&stray, 1)), (None, None));
        assert!(Schedule::parse(&format!("0 0 * * {stray}"), jiff::tz::TimeZone::UTC).is_err());
    }
}
