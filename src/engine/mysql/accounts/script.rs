//! Takes a script as the `mysql` client would read it, and gives the parts to send to the server.

/// Each part, with the number of its first line. The server splits at semicolons by itself, and knows no `DELIMITER`.
pub fn parts(script: &str) -> Vec<(usize, String)> {
    let (mut parts, mut part, mut first_line, mut delimiter) = (Vec::new(), String::new(), 1, ";");
    for (number, line) in (1..).zip(script.split_inclusive('\n')) {
        let mut words = line.split_whitespace();
        let command = words.next().filter(|word| word.eq_ignore_ascii_case("delimiter")).and(words.next());
        let ended = line.trim_end().strip_suffix(delimiter).filter(|_| delimiter != ";");
        // A column may be named so, and its type is a word.
        if let Some(next) = command.filter(|next| !next.starts_with(char::is_alphabetic)) {
            delimiter = next;
        } else if let Some(last_line) = ended {
            part += last_line;
        } else {
            part += line;
            continue;
        }
        parts.push((first_line, std::mem::take(&mut part)));
        first_line = number + 1;
    }
    parts.push((first_line, part));
    parts.retain(|(_, part)| !part.trim().is_empty());
    parts
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_delimiter_of_the_scripts_own_splits_it() {
        let script = "CREATE TABLE t (\r\n delimiter char);\r\nDO 1;\r\ndelimiter //\r\nBEGIN a;\r\nEND //\r\n\r\nDELIMITER ;\r\nDO 2";
        let parts = [(1, "CREATE TABLE t (\r\n delimiter char);\r\nDO 1;\r\n"), (5, "BEGIN a;\r\nEND "), (9, "DO 2")];
        assert_eq!(super::parts(script), parts.map(|(line, part)| (line, part.to_string())));
    }
}
