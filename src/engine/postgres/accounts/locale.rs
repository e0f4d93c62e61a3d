//! A database's encoding and locale: how they are asked for at its creation, and whether an existing one has them.

use tokio_postgres::Client;

use crate::api::{LocaleProvider, LogicalDatabase};
use crate::engine::Result;
use crate::engine::accounts::Mismatches;
use crate::engine::postgres::client::literal;

/// For CREATE DATABASE.
pub fn options(database: &LogicalDatabase) -> String {
    let encoding = database.encoding.as_deref().unwrap_or("UTF8");
    let neutral = if encoding.replace('-', "").eq_ignore_ascii_case("utf8") { "C.UTF-8" } else { "C" };
    let locale = |default| literal(database.locale.as_deref().unwrap_or(default));
    // With another provider the C library still needs a locale, and an image has few.
    let locale = match database.locale_provider.unwrap_or(LocaleProvider::Libc) {
        LocaleProvider::Libc => format!("LOCALE {}", locale(neutral)),
        LocaleProvider::Icu => format!("LOCALE '{neutral}' LOCALE_PROVIDER icu ICU_LOCALE {}", locale("und")),
        LocaleProvider::Builtin => {
            format!("LOCALE '{neutral}' LOCALE_PROVIDER builtin BUILTIN_LOCALE {}", locale(neutral))
        }
    };
    format!("ENCODING {} {locale}", literal(encoding))
}

pub async fn mismatches(client: &Client, database: &LogicalDatabase) -> Result<Mismatches> {
    // The catalog's columns differ between versions.
    let sql = "SELECT CASE WHEN encoding <> pg_char_to_encoding($2::text::name) THEN pg_encoding_to_char(encoding)::text END, \
               coalesce(row->>'datlocale', row->>'daticulocale', datcollate::text), \
               CASE row->>'datlocprovider' WHEN 'i' THEN 'icu' WHEN 'b' THEN 'builtin' ELSE 'libc' END \
               FROM pg_database d, to_jsonb(d) AS row WHERE datname = $1";
    let Some(row) = client.query_opt(sql, &[&database.name, &database.encoding]).await? else {
        return Ok(Mismatches::default());
    };
    // C.UTF-8 is C.utf8, de_DE is de-DE, and POSIX is C.
    let plain = |name: &str| name.to_lowercase().replace(['-', '_'], "").replace("posix", "c");
    let (locale, provider): (String, String) = (row.try_get(1)?, row.try_get(2)?);
    let has_other_locale = database.locale.as_ref().is_some_and(|wanted| plain(wanted) != plain(&locale));
    let has_other_provider = database.locale_provider.is_some_and(|wanted| serde_json::json!(wanted) != provider);
    Ok(Mismatches {
        encoding: row.try_get(0)?,
        locale: has_other_locale.then_some(locale),
        locale_provider: has_other_provider.then_some(provider),
    })
}
