//! Parses options from one string: a URL, `name=value` pairs, TrinityCore's form, the `tcp://`
//! form, or a file's path.

use std::path::Path;

use percent_encoding::percent_decode_str;

use super::{
    Options,
    error::{OptionError, Result, reject},
    table, value,
};

const EXPECTED_FORMS: &str = "expected mysql://user:password@host:port/database, \
    name=value;name=value, host;port;user;password;database, tcp://host:port;user;password, \
    or the path of a .cnf, .ini or .conf file";

pub(super) fn parse(options: &mut Options, text: &str) -> Result {
    // Trailing spaces are kept, since the `tcp://` form ends with the password.
    let text = text.trim_start().trim_end_matches(['\r', '\n']);
    match text.split_once("://") {
        Some((scheme, rest)) if !scheme.contains([';', '=']) => {
            match scheme.to_ascii_lowercase().as_str() {
                "mysql" | "mariadb" | "jdbc:mysql" | "jdbc:mariadb" | "jdbc:mariadb:sequential" => {
                    parse_url(options, rest.trim_end())
                }
                name if name.starts_with("jdbc:mysql:") || name.starts_with("jdbc:mariadb:") => {
                    reject(
                        "JDBC modes such as loadbalance and replication are not supported; \
                         write jdbc:mysql://host1,host2/database for failover",
                    )
                }
                "tcp" => parse_tcp(options, rest),
                _ => reject(format!("unknown URL scheme; {EXPECTED_FORMS}")),
            }
        }
        _ if !text.contains(';') && is_option_file(text.trim_end()) => {
            options.read_file(Path::new(text.trim_end()))
        }
        _ if split_name(text).is_some() => parse_pairs(options, text),
        _ if text.contains(';') => parse_trinitycore(options, text),
        _ => reject(EXPECTED_FORMS),
    }
}

fn is_option_file(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    [".cnf", ".ini", ".conf"].iter().any(|e| text.ends_with(e))
}

/// Splits `name=rest`. A name may contain spaces, as in .NET's `User ID`.
fn split_name(text: &str) -> Option<(&str, &str)> {
    let (name, rest) = text.split_once('=')?;
    let is_name_char = |c: char| c.is_ascii_alphanumeric() || "-_ ".contains(c);
    (name.trim().chars().all(is_name_char)).then_some((name.trim(), rest))
}

/// `name=value;name=value`, with the quoting of .NET connection strings.
fn parse_pairs(options: &mut Options, mut text: &str) -> Result {
    let mut parameters: Vec<(table::NamedOption, String)> = Vec::new();
    loop {
        text = text.trim_start_matches(|c: char| c == ';' || c.is_whitespace());
        if text.is_empty() {
            break;
        }
        let after_password = parameters.iter().any(|(option, _)| option.is("password"));
        let add_location = |error: OptionError| {
            let hint = if after_password {
                ", after the password, which needs quotes if it contains ;"
            } else {
                ""
            };
            error.with_location(format!("setting {}{hint}", parameters.len() + 1))
        };
        let (name, rest) = split_name(text)
            .ok_or_else(|| add_location(OptionError::new("expected name=value")))?;
        let mut option = table::find_option(name)
            .ok_or_else(|| add_location(table::make_unknown_error(name, !after_password)))?;
        // Only .NET writes names in these styles, and all its times are in seconds.
        let is_dotnet = name.contains(' ') || name.starts_with(char::is_uppercase);
        if is_dotnet {
            option.default_to_seconds();
        }
        let mut value;
        (value, text) = split_pair_value(rest.trim_start(), option.is_free_text())
            .map_err(|error| error.with_location(option.name))?;
        // .NET calls TCP `Socket`, and a Unix socket `Unix`.
        if is_dotnet && option.is("protocol") && matches!(&*value, "Socket" | "Sockets") {
            value = "TCP".into();
        }
        parameters.push((option, value));
    }

    // As in a URL, the rest overrides the file, and the socket is checked against the host.
    parameters.sort_by_key(|(option, _)| (!option.is("defaults_file"), !option.is("host")));
    let has_host = parameters.iter().any(|(option, _)| option.is("host"));
    for (option, value) in parameters {
        if option.is("host") && value.starts_with('/') {
            options.set("socket", &value)?;
            options.address.select_socket();
        } else {
            apply_parameter(options, &option, Some(&value), has_host)?;
        }
    }
    Ok(())
}

/// Returns the value at the start of `text`, and the text after it. In quotes, a quote is doubled.
fn split_pair_value(text: &str, is_free_text: bool) -> Result<(String, &str)> {
    let Some(quote @ ('"' | '\'')) = text.chars().next() else {
        let (value, rest) = split(text, ';');
        // With another separator, the password would be logged as part of the user or database.
        if !is_free_text && value.contains('=') {
            return reject("the value contains =; separate settings with ;, or put it in quotes");
        }
        return Ok((value.trim_end().into(), rest.unwrap_or_default()));
    };
    let (mut value, mut rest) = (String::new(), &text[1..]);
    while let Some((part, after)) = rest.split_once(quote) {
        value += part;
        match after.strip_prefix(quote) {
            Some(after) => rest = after,
            None if split(after, ';').0.trim().is_empty() => return Ok((value, after)),
            None => break,
        }
        value.push(quote);
    }
    reject("the value starts with a quote but does not end with it; double a quote inside quotes")
}

/// `host;port_or_socket;user;password;database[;ssl]`, which has no escapes.
fn parse_trinitycore(options: &mut Options, text: &str) -> Result {
    const SEMICOLON_HINT: &str =
        "a password that contains ; needs a URL, a file or the password option";
    let fields: Vec<&str> = text.split(';').collect();
    let (host, port, user, password, database, ssl) = match fields[..] {
        [host, port, user, password, database] => (host, port, user, password, database, ""),
        [host, port, user, password, database, ssl] => (host, port, user, password, database, ssl),
        _ => {
            return reject(format!(
                "expected the 5 or 6 fields of host;port_or_socket;user;password;database[;ssl], \
                 found {}; {SEMICOLON_HINT}",
                fields.len()
            ));
        }
    };
    // TrinityCore reads any other word as "no TLS". A `;` in the password would then disable TLS,
    // and the end of the password would be logged as the database name.
    match table::normalize_name(ssl).as_str() {
        "" => {}
        "ssl" => options.tls.set_encrypted(true),
        word if word == "nossl" || value::parse_flag(word) == Ok(false) => {
            options.tls.set_encrypted(false);
        }
        _ => {
            return reject(format!(
                "the sixth field must be ssl or nossl; {SEMICOLON_HINT}"
            ));
        }
    }
    match (host.trim(), port.trim()) {
        (".", "") => return reject("the host . needs the path of a socket in the second field"),
        (".", socket) => {
            options.set("socket", socket)?;
            options.address.select_socket();
        }
        (host, port) => {
            options.set("host", host)?;
            if !port.is_empty() {
                options.set("port", port)?;
            }
            options.set("socket", "")?;
        }
    }
    options.set("user", user)?;
    options.set("password", password)?;
    options.set("database", database)
}

/// `host:port[/database];user;password`. The password is the remainder of the string.
fn parse_tcp(options: &mut Options, text: &str) -> Result {
    let [address, user, password] = text.splitn(3, ';').collect::<Vec<_>>()[..] else {
        return reject("expected tcp://host:port;user;password");
    };
    let (hosts, database) = split(address, '/');
    options.set("host", hosts)?;
    options.set("protocol", "tcp")?;
    if let Some(database) = database.filter(|name| !name.is_empty()) {
        options.set("database", database)?;
    }
    options.set("user", user)?;
    options.set("password", password)
}

/// `[user[:password]@][hosts][/database][?name=value&...]`.
///
/// A general URL parser would reject the host list, and truncate the password at a `#`.
fn parse_url(options: &mut Options, text: &str) -> Result {
    let (front, query) = split(text, '?');
    let (authority, database) = split(front, '/');
    let database = database.unwrap_or_default();
    let parameters = parse_parameters(database, query.unwrap_or_default())?;

    // The URL overrides its file, as a command line does.
    let (files, parameters): (Vec<_>, Vec<_>) =
        (parameters.iter()).partition(|(option, _)| option.is("defaults_file"));
    for (option, value) in files {
        option.apply(options, value.as_deref())?;
    }

    let (account, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = split(account, ':');
    for (name, part) in [("user", user), ("host", hosts), ("database", database)] {
        if !part.is_empty() {
            options.set(name, &percent_decode(name, part)?)?;
        }
    }
    if let Some(password) = password {
        options.set("password", &percent_decode("password", password)?)?;
    }

    for (option, value) in parameters {
        apply_parameter(options, option, value.as_deref(), !hosts.is_empty())?;
    }
    Ok(())
}

/// A socket overrides an earlier host, unless `has_host` says that the same string names it.
fn apply_parameter(
    options: &mut Options,
    option: &table::NamedOption,
    value: Option<&str>,
    has_host: bool,
) -> Result {
    option.apply(options, value)?;
    if option.is("socket") && options.address.socket.is_some() {
        if has_host && !options.address.is_localhost() {
            return reject("the string names both a host and a socket; make the host localhost");
        }
        options.address.select_socket();
    }
    Ok(())
}

/// The query's options and their decoded values.
fn parse_parameters(
    database: &str,
    query: &str,
) -> Result<Vec<(table::NamedOption, Option<String>)>> {
    // A `/` or `?` in the password ends the authority early, and leaves its `@` in a later part.
    const MISPLACED_AT_MESSAGE: &str = "the URL has an @ after its first / or ?; \
        in a password write / as %2F and ? as %3F, and elsewhere write @ as %40";
    if database.contains('@') {
        return reject(MISPLACED_AT_MESSAGE);
    }
    // The database name is logged, and these settings may include the password.
    if database.contains([';', '&']) && database.contains('=') {
        return reject("the URL has settings in its database name; write ?name=value&name=value");
    }
    let mut parameters = Vec::new();
    let mut after_password = false;
    for parameter in query.split('&').filter(|text| !text.is_empty()) {
        let (name, value) = split(parameter, '=');
        let Some(option) = table::find_option(name) else {
            return if query.contains('@') {
                reject(format!("unknown option, and {MISPLACED_AT_MESSAGE}"))
            } else if after_password {
                let location = "after the password, in which & is written %26";
                Err(table::make_unknown_error(name, false).with_location(location))
            } else {
                Err(table::make_unknown_error(name, true))
            };
        };
        after_password |= option.is("password");
        let value = value
            .map(|value| percent_decode(option.name, value))
            .transpose()?;
        parameters.push((option, value));
    }
    Ok(parameters)
}

/// Decodes `%XX`. A `+` is unchanged, and so is a `%` in a part that has no escapes.
fn percent_decode(option: &str, part: &str) -> Result<String> {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    let after_percents = || part.split('%').skip(1);
    let is_partly_encoded = after_percents().any(is_escape) && !after_percents().all(is_escape);
    match percent_decode_str(part).decode_utf8() {
        Ok(text) if !is_partly_encoded => Ok(text.into()),
        _ => reject(format!(
            "{option}: not valid percent-encoded UTF-8; in a URL write % as %25"
        )),
    }
}

pub(super) fn split(text: &str, separator: char) -> (&str, Option<&str>) {
    match text.split_once(separator) {
        Some((before, after)) => (before, Some(after)),
        None => (text, None),
    }
}
