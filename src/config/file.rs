//! Option files: MySQL's `my.cnf`, and flat files of `name=value` lines.
//!
//! `my.cnf` differs from INI: it has names without a value, `!include` and its own escapes, and
//! sections for other programs must be ignored whatever they contain.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::{
    Options,
    error::{OptionError, Result, reject},
    table,
    text::split,
};

const MAX_FILE_BYTES: usize = 1 << 20;
/// Counts every file read, so it also stops an include cycle.
const MAX_FILES: usize = 100;

#[derive(Clone, Copy, PartialEq)]
enum Section {
    /// Before the first header. A backslash is an ordinary character here.
    Flat,
    /// Shared with other clients, whose options are ignored.
    Client,
    /// As `Client`, but read only if no other section applies: it belongs to the `mysql` program.
    Mysql,
    Asyncpool,
    Other,
}

pub(super) fn read(options: &mut Options, path: &Path) -> Result {
    let mut reader = FileReader {
        options,
        file_count: 0,
        found_options: false,
        found_password: false,
        reads_mysql_section: false,
    };
    reader.read_file(path)?;
    if !reader.found_options {
        reader.file_count = 0;
        reader.reads_mysql_section = true;
        reader.read_file(path)?;
    }
    if !reader.found_options {
        let cause = "no options: expected name=value lines at the top, or under [client], [mysql] or [asyncpool]";
        return Err(OptionError::new(cause).with_location(format_path(path)));
    }
    // A pipe cannot be read again, and the host may change its working directory.
    if reader.found_password && path.is_file() {
        reader.options.config.password_source = std::path::absolute(path).ok();
    }
    Ok(())
}

/// The path for a message, unless it looks like a connection string, which may contain a password.
fn format_path(path: &Path) -> String {
    match path.to_string_lossy() {
        text if text.contains(['@', '=', ';']) => "option file".into(),
        text => text.replace(char::is_control, "?"),
    }
}

struct FileReader<'a> {
    options: &'a mut Options,
    file_count: usize,
    found_options: bool,
    found_password: bool,
    reads_mysql_section: bool,
}

impl FileReader<'_> {
    fn read_file(&mut self, path: &Path) -> Result {
        self.file_count += 1;
        let text = load_text(path).map_err(|error| error.with_location(format_path(path)))?;
        let mut section = Section::Flat;
        for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
            let location = || format!("{}, line {number}", format_path(path));
            let includes = (self.parse_line(line.trim(), &mut section))
                .map_err(|e| e.with_location(location()))?;
            for include in includes {
                if self.file_count == MAX_FILES {
                    let cause = format!("more than {MAX_FILES} files; does one include itself?");
                    return Err(OptionError::new(cause).with_location(location()));
                }
                self.read_file(&include)?;
            }
        }
        Ok(())
    }

    /// Parses one line, and returns the files that it includes.
    fn parse_line(&mut self, line: &str, section: &mut Section) -> Result<Vec<PathBuf>> {
        if let Some(directive) = line.strip_prefix('!') {
            return parse_include(directive);
        }
        if let Some(header) = line.strip_prefix('[') {
            let Some((name, _)) = header.split_once(']') else {
                return reject("the section header has no ]");
            };
            *section = match table::normalize_name(name).as_str() {
                "client" | "clientserver" | "clientmariadb" => Section::Client,
                "mysql" if self.reads_mysql_section => Section::Mysql,
                "asyncpool" => Section::Asyncpool,
                _ => Section::Other,
            };
            self.found_options |= *section != Section::Other;
        } else if !line.is_empty() && !line.starts_with(['#', ';']) && *section != Section::Other {
            self.found_options = true;
            self.parse_setting(line, *section)?;
        }
        Ok(Vec::new())
    }

    fn parse_setting(&mut self, line: &str, section: Section) -> Result {
        let (name, raw) = match split(line, '=') {
            (name, _) if name.contains(['#', ';']) => (split(split(name, '#').0, ';').0, None),
            setting => setting,
        };
        let name = name.trim();
        if name.contains(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)) {
            return reject("expected name=value");
        }
        let loose = name
            .split_at_checked("loose".len())
            .filter(|(prefix, _)| prefix.eq_ignore_ascii_case("loose"));
        let name = loose.map_or(name, |(_, rest)| rest.trim_start_matches(['-', '_']));
        let is_shared = matches!(section, Section::Client | Section::Mysql);
        let option =
            table::find_option(name).or_else(|| table::find_by_prefix(name).filter(|_| is_shared));
        let Some(option) = option else {
            let name = &table::normalize_name(name);
            let is_tls = name.starts_with("ssl") || name.starts_with("tls");
            let is_other_program = is_shared && table::find_nearest(name, 1).is_none();
            return if !is_tls && (is_other_program || loose.is_some()) {
                Ok(())
            } else {
                Err(table::make_unknown_error(name, false))
            };
        };
        let is_ignorable = option.has_no_effect() && !option.is("ssl_fips_mode");
        if is_ignorable && (section == Section::Client || loose.is_some()) {
            return Ok(());
        }
        if option.is("defaults_file") {
            return reject("defaults_file is not allowed in an option file; write !include PATH");
        }
        if option.is("password") && raw.is_none() && is_shared {
            // It tells an interactive client to prompt.
            return Ok(());
        }
        let value = raw.map(|raw| parse_value(raw.trim(), section, option.is_free_text()));
        let value = value
            .transpose()
            .map_err(|error| error.with_location(option.name))?;
        self.found_password |= option.is("password");
        option.apply(self.options, value.as_deref())
    }
}

fn make_read_error(error: io::Error) -> OptionError {
    OptionError::new(format!("cannot read: {error}"))
}

/// Invalid bytes become U+FFFD, which is allowed in a comment and rejected in a value.
fn load_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(make_read_error)?;
    if bytes.len() > MAX_FILE_BYTES {
        return reject(format!("larger than {} MiB", MAX_FILE_BYTES >> 20));
    }
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    if text.contains('\0') {
        return reject("not a text file; save it as UTF-8");
    }
    Ok(text.into())
}

fn parse_include(directive: &str) -> Result<Vec<PathBuf>> {
    match directive.split_once(char::is_whitespace) {
        Some(("include", path)) => Ok(vec![path.trim().into()]),
        Some(("includedir", directory)) => {
            let mut paths = fs::read_dir(directory.trim())
                .and_then(|entries| {
                    entries
                        .map(|e| Ok(e?.path()))
                        .collect::<io::Result<Vec<_>>>()
                })
                .map_err(make_read_error)?;
            paths.retain(|path| path.extension().is_some_and(|end| end == "cnf"));
            paths.sort();
            Ok(paths)
        }
        _ => reject("expected !include PATH or !includedir PATH"),
    }
}

/// Parses the text after the `=`, removing quotes and a trailing comment.
fn parse_value(raw: &str, section: Section, is_free_text: bool) -> Result<String> {
    let is_flat = section == Section::Flat;
    let text = match raw.chars().next() {
        Some(quote @ ('"' | '\'')) => match parse_quoted(&raw[1..], quote, is_flat) {
            // MySQL's tools keep a quote that does not enclose the whole value.
            Err(_) if is_free_text && !is_flat => parse_unquoted(raw, is_flat, is_free_text)?,
            result => result?,
        },
        Some('“' | '‘' | '„') => return reject("the value has curly quotes; use \" or '"),
        _ => match parse_unquoted(raw, is_flat, is_free_text)? {
            // A connection string, whose password would be logged as part of the user or database.
            text if !is_free_text && text.contains(';') && text.contains('=') => {
                return reject("write one name=value on each line, or put the value in quotes");
            }
            text => text,
        },
    };
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return reject("the value is not UTF-8; save the file as UTF-8");
    }
    // Both MySQL's tools and INI parsers without escapes read a section of this name.
    if section == Section::Mysql && unescape(text) != text {
        return reject(
            "the backslash may or may not start an escape; \
             rename [mysql] to [client] if it does, or else remove the header",
        );
    }
    Ok(if is_flat { text.into() } else { unescape(text) })
}

/// The text up to the first `quote` that only a comment follows.
fn parse_quoted(text: &str, quote: char, is_flat: bool) -> Result<&str> {
    let mut escaped = false;
    for (index, c) in text.char_indices() {
        if c == quote {
            let rest = &text[index + 1..];
            let comment = rest.trim_start();
            let is_comment =
                comment.starts_with('#') || (comment.starts_with(';') && comment != rest);
            if rest.is_empty() || (is_comment && !escaped) {
                return Ok(&text[..index]);
            }
        }
        escaped = c == '\\' && !escaped && !is_flat;
    }
    reject("the value starts with a quote but does not end with it")
}

/// The text before any comment.
///
/// MySQL's tools end a value at any `#` and never at a `;`; INI parsers differ on both. If that
/// makes the end of a password or of SQL ambiguous, the line is rejected.
fn parse_unquoted(text: &str, is_flat: bool, is_free_text: bool) -> Result<&str> {
    let mut open_quote = None;
    for (index, c) in text.char_indices() {
        let (before, after) = (&text[..index], &text[index + c.len_utf8()..]);
        let space_before = before.ends_with(char::is_whitespace);
        let space_after = after.is_empty() || after.starts_with(char::is_whitespace);
        let is_unambiguous_comment = match c {
            '"' | '\'' if !is_flat && open_quote.is_none_or(|open| open == c) => {
                open_quote = open_quote.xor(Some(c));
                continue;
            }
            _ if open_quote.is_some() => continue,
            '#' if !is_flat => space_before || (index == 0 && space_after),
            '#' if space_before || (index == 0 && (space_after || !is_free_text)) => space_after,
            ';' if space_before || (index == 0 && (space_after || !is_free_text)) => false,
            _ => continue,
        };
        if is_free_text && !is_unambiguous_comment {
            return reject(format!(
                "the {c} may or may not start a comment; put the value in quotes"
            ));
        }
        return Ok(before.trim_end());
    }
    Ok(text)
}

/// Decodes MySQL's escapes. Any other backslash is kept, as in most Windows paths.
fn unescape(text: &str) -> String {
    let mut unescaped = String::with_capacity(text.len());
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        if c != '\\' {
            unescaped.push(c);
            continue;
        }
        match chars.next() {
            Some('b') => unescaped.push('\x08'),
            Some('n') => unescaped.push('\n'),
            Some('r') => unescaped.push('\r'),
            Some('s') => unescaped.push(' '),
            Some('t') => unescaped.push('\t'),
            Some(c @ ('\\' | '"' | '\'')) => unescaped.push(c),
            other => unescaped.extend(['\\'].into_iter().chain(other)),
        }
    }
    unescaped
}
