//! Takes a message of pgoutput's first protocol, and gives what it says.

use std::io;

use bytes::{Buf, Bytes};

#[derive(Debug, PartialEq)]
pub enum Change {
    Begin {
        commits_at: u64,
    },
    Commit {
        ends_at: u64,
    },
    /// It comes before a table's first change, and after each change of the table itself.
    Relation {
        table: u32,
        columns: Vec<Column>,
    },
    Insert {
        table: u32,
        new: Vec<Value>,
    },
    /// Without `old`, the key is the same as before.
    Update {
        table: u32,
        old: Option<Vec<Value>>,
        new: Vec<Value>,
    },
    Delete {
        table: u32,
        old: Vec<Value>,
    },
    Truncate {
        tables: Vec<u32>,
    },
    Other,
}

#[derive(Debug, PartialEq)]
pub struct Column {
    pub name: String,
    /// It is part of what identifies a row.
    pub is_key: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    /// A large value that an update left as it was.
    Unchanged,
    Text(Bytes),
}

pub fn parse(mut message: Bytes) -> io::Result<Change> {
    let rest = &mut message;
    Ok(match rest.try_get_u8()? {
        b'B' => Change::Begin { commits_at: rest.try_get_u64()? },
        b'C' => Change::Commit { ends_at: take(rest, 9).and_then(|_| Ok(rest.try_get_u64()?))? },
        b'R' => {
            let (table, _schema, _name, _identity) =
                (rest.try_get_u32()?, name(rest)?, name(rest)?, rest.try_get_u8()?);
            let columns = (0..rest.try_get_u16()?).map(|_| {
                let (flags, name, _type) = (rest.try_get_u8()?, name(rest)?, take(rest, 8)?);
                Ok(Column { name, is_key: flags & 1 == 1 })
            });
            Change::Relation { table, columns: columns.collect::<io::Result<_>>()? }
        }
        b'I' => Change::Insert { table: rest.try_get_u32()?, new: row(rest)? },
        b'U' => {
            let table = rest.try_get_u32()?;
            let old = if rest.first() == Some(&b'N') { None } else { Some(row(rest)?) };
            Change::Update { table, old, new: row(rest)? }
        }
        b'D' => Change::Delete { table: rest.try_get_u32()?, old: row(rest)? },
        b'T' => {
            let (count, _options) = (rest.try_get_u32()?, rest.try_get_u8()?);
            Change::Truncate { tables: (0..count).map(|_| rest.try_get_u32()).collect::<Result<_, _>>()? }
        }
        _ => Change::Other,
    })
}

fn take(rest: &mut Bytes, length: usize) -> io::Result<Bytes> {
    if length <= rest.len() { Ok(rest.split_to(length)) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

fn name(rest: &mut Bytes) -> io::Result<String> {
    let length = rest.iter().position(|byte| *byte == 0).unwrap_or(rest.len());
    Ok(String::from_utf8_lossy(&take(rest, length + 1)?[..length]).into())
}

fn row(rest: &mut Bytes) -> io::Result<Vec<Value>> {
    let (_kind, count) = (rest.try_get_u8()?, rest.try_get_u16()?);
    let value = |_| match rest.try_get_u8()? {
        b'n' => Ok(Value::Null),
        b'u' => Ok(Value::Unchanged),
        b't' => {
            rest.try_get_u32().map_err(io::Error::from).and_then(|length| take(rest, length as usize)).map(Value::Text)
        }
        _ => Err(io::ErrorKind::InvalidData.into()),
    };
    (0..count).map(value).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_that_is_cut_short_is_an_error() {
        let update = Bytes::from_static(b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x012u");
        let text = |text| Value::Text(Bytes::from_static(text));
        let (old, new) = (Some(vec![text(b"1"), Value::Null]), vec![text(b"2"), Value::Unchanged]);
        assert_eq!(parse(update.clone()).unwrap(), Change::Update { table: 7, old, new });
        assert!((0..update.len()).all(|length| parse(update.slice(..length)).is_err()));
    }
}
