//! The command `asyncpool-journal`.

use std::{
    ffi::OsString,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
    time::SystemTime,
};

use crate::{
    config::{Charset, Options},
    job::{Job, Param, Statement},
    journal::{Contents, JobReader, JobRecord, JournalPath, list_journals, read_contents},
    observe::{Counter, LogHook},
    pool::{Pool, copy_units, get_default_directory},
    sql::lexer::{Dialect, Lexer, TokenKind},
};

const USAGE: &str = "\
usage: asyncpool-journal list [DIRECTORY]        list the journals in DIRECTORY, or in the default one
       asyncpool-journal show JOURNAL            print its unfinished jobs, with their times and states
       asyncpool-journal export JOURNAL          print its pending jobs as a script for the mysql client
       asyncpool-journal replay JOURNAL OPTIONS  execute them; OPTIONS is a URL or an option file
       asyncpool-journal discard JOURNAL         delete it";

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

pub fn run_command(arguments: Vec<OsString>) -> ExitCode {
    let output = &mut BufWriter::new(io::stdout().lock());
    let command = arguments.first().and_then(|command| command.to_str());
    let result = match (command, arguments.get(1..).unwrap_or_default()) {
        (Some("list"), paths @ ([] | [_])) => print_list(paths.first().map(PathBuf::from), output),
        (Some("show"), [path]) => print_jobs(path.as_ref(), true, output),
        (Some("export"), [path]) => print_jobs(path.as_ref(), false, output),
        (Some("replay"), [path, options]) => {
            replay_journal(path.as_ref(), &options.to_string_lossy())
        }
        (Some("discard"), [path]) => discard_journal(path.as_ref()),
        (Some("--help" | "-h"), []) => writeln!(output, "{USAGE}").map_err(Into::into),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    match result.and_then(|()| Ok(output.flush()?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("asyncpool-journal: {error}");
            ExitCode::FAILURE
        }
    }
}

fn find_journal(path: &Path) -> Result<JournalPath> {
    let path = path
        .canonicalize()
        .map_err(|error| format!("{}: {error}", path.display()))?;
    let message = format!(
        "{} is not a journal; the command list prints their paths",
        path.display()
    );
    Ok(JournalPath::parse(path).ok_or(message)?)
}

fn find_orphan(path: &Path) -> Result<JournalPath> {
    let journal = find_journal(path)?;
    if !journal.is_orphan() || journal.try_lock_for_recovery()?.is_none() {
        return Err(format!("{} is in use by a pool", path.display()).into());
    }
    Ok(journal)
}

fn describe_state(journal: &JournalPath, contents: &Contents) -> String {
    match (journal.get_set_aside_reason(), contents.state.stop_position) {
        _ if !journal.is_orphan() => "in use".to_owned(),
        (Some(reason), _) => format!("set aside, because {reason}"),
        (None, Some(position)) => format!("damaged at position {position}"),
        (None, None) => "awaiting recovery".to_owned(),
    }
}

fn format_time(since_epoch: std::time::Duration) -> String {
    // The formatter rejects years after 9999.
    let since_epoch = since_epoch.min(std::time::Duration::from_secs(253_402_300_799));
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + since_epoch).to_string()
}

fn print_list(directory: Option<PathBuf>, output: &mut dyn Write) -> Result<()> {
    let directory = directory
        .or_else(get_default_directory)
        .ok_or("the user has no home directory")?;
    for journal in list_journals(&directory)? {
        let describe = || {
            let contents = read_contents(&journal)?;
            let (mut reader, mut job_count) = (JobReader::new(&contents), 0);
            while let Some(record) = reader.read_job()? {
                job_count += usize::from(!contents.state.is_finished(&record.get_units()));
            }
            let (time, state) = (
                format_time(contents.last_accepted),
                describe_state(&journal, &contents),
            );
            io::Result::Ok(format!(
                "{}\t{job_count} unfinished\t{time}\t{state}",
                contents.state.target
            ))
        };
        let description = describe().unwrap_or_else(|error| format!("unreadable: {error}"));
        writeln!(output, "{}\t{description}", journal.path.display())?;
    }
    Ok(())
}

/// A script contains only jobs that are known not to have taken effect; others are in comments.
fn print_jobs(path: &Path, is_annotated: bool, output: &mut dyn Write) -> Result<()> {
    let journal = find_journal(path)?;
    let contents = read_contents(&journal)?;
    let (state, now) = (&contents.state, crate::journal::get_unix_time());
    write_comment(
        format!("{}: {}", state.target, describe_state(&journal, &contents)).as_bytes(),
        output,
    )?;
    let charset = &crate::journal::parse_target_charset(&state.target);
    writeln!(output, "SET NAMES {charset};")?;
    let mut settled = state.resolved.clone();
    let intents = state
        .writers
        .iter()
        .filter_map(|writer| writer.intent.as_ref());
    intents
        .flat_map(|intent| &intent.progress.units)
        .for_each(|units| settled.insert(units.clone()));
    let mut reader = JobReader::new(&contents);
    while let Some(record) = reader.read_job()? {
        let JobRecord {
            position,
            accepted,
            job,
        } = &record;
        let is_expired = job
            .timeout
            .is_some_and(|timeout| *accepted + timeout <= now);
        let mut parts = Vec::new();
        for failure in state.get_failures(&record.get_units()) {
            parts.push((failure.units, Some(format!("failed: {}", failure.error))));
        }
        for units in state.resolved.get_gaps(record.get_units()) {
            let start = settled.find_gap(units.start).min(units.end);
            parts.push((
                units.start..start,
                Some("may have taken effect; the command replay finds out".to_owned()),
            ));
            parts.push((
                start..units.end,
                match (is_expired, job.has_expected_row_count()) {
                    (true, _) => Some("its timeout has expired".to_owned()),
                    (_, true) => Some(
                        "pending, with an expected row count that only the command replay checks"
                            .to_owned(),
                    ),
                    _ => None,
                },
            ));
        }
        for (units, caveat) in parts.into_iter().filter(|(units, _)| !units.is_empty()) {
            if is_annotated || caveat.is_some() {
                let status = caveat.as_deref().unwrap_or("pending");
                write_comment(
                    format!(
                        "position {}, accepted {}, {status}",
                        units.start,
                        format_time(*accepted)
                    )
                    .as_bytes(),
                    output,
                )?;
            }
            let part = copy_units(job, units.start - position..units.end - position)
                .map_err(|error| error.to_string())?;
            match caveat {
                Some(_) => write_comment(format_job(&part, charset).trim_ascii_end(), output)?,
                None => output.write_all(&format_job(&part, charset))?,
            }
        }
    }
    Ok(())
}

fn write_comment(text: &[u8], output: &mut dyn Write) -> io::Result<()> {
    let mut lines = text.split(|byte| matches!(byte, b'\n' | b'\r'));
    lines.try_for_each(|line| output.write_all(&[b"-- ", line, b"\n"].concat()))
}

fn format_job(job: &Job, charset: &Charset) -> Vec<u8> {
    let statements = job
        .statements()
        .flat_map(|statement| format_statement(statement, charset))
        .collect();
    match job.transaction {
        true => [
            b"START TRANSACTION;\n".to_vec(),
            statements,
            b"COMMIT;\n".to_vec(),
        ]
        .concat(),
        false => statements,
    }
}

fn format_statement(statement: Statement, charset: &Charset) -> Vec<u8> {
    let (sql, mut params) = (statement.sql, statement.params.iter());
    let (mut output, mut copied_end, mut end) = (Vec::new(), 0, 0);
    let (mut has_semicolon, mut has_inner_semicolon) = (false, false);
    for token in Lexer::new(sql, Dialect::default()) {
        if token.is_punctuation(b';') {
            has_semicolon = true;
            continue;
        }
        (has_inner_semicolon, end) = (has_semicolon, token.range().end);
        if token.kind == TokenKind::Placeholder
            && let Some(param) = params.next()
        {
            output.extend(&sql[copied_end..token.start]);
            // `LIMIT?` and `?AND` are valid.
            let get_space = |neighbor: Option<&u8>| match neighbor {
                Some(byte) if !b" \n(),=;".contains(byte) => " ",
                _ => "",
            };
            let (before, after) = (get_space(output.last()), get_space(sql.get(end)));
            output.extend(format!("{before}{}{after}", format_literal(param, charset)).bytes());
            copied_end = end;
        }
    }
    output.extend(&sql[copied_end..end]);
    match has_inner_semicolon {
        true => [
            b"DELIMITER $asyncpool$\n",
            &output[..],
            b" $asyncpool$\nDELIMITER ;\n",
        ]
        .concat(),
        false => [&output[..], b";\n"].concat(),
    }
}

/// Returns a literal that has the same value in every `sql_mode`.
fn format_literal(param: Param, charset: &Charset) -> String {
    let format_hex =
        |bytes: &[u8]| String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    match param {
        Param::Null => "NULL".to_owned(),
        Param::Int(number) => number.to_string(),
        Param::UInt(number) => number.to_string(),
        Param::Float(number) => format!("{:e}", f64::from(number)),
        Param::Double(number) => format!("{number:e}"),
        Param::Decimal(digits) => String::from_utf8_lossy(digits).into_owned(),
        Param::Blob(bytes) => format!("_binary x'{}'", format_hex(bytes)),
        Param::Text(bytes) if !charset.is_utf8() && !bytes.is_ascii() => {
            format!("_{} x'{}'", charset.name, format_hex(bytes))
        }
        Param::Text(bytes) => match str::from_utf8(bytes) {
            Ok(text) if !text.contains(|c: char| c == '\\' || c.is_control()) => {
                format!("'{}'", text.replace('\'', "''"))
            }
            Ok(_) => format!("_utf8mb4 x'{}'", format_hex(bytes)),
            Err(_) => format!("_binary x'{}'", format_hex(bytes)),
        },
    }
}

fn replay_journal(path: &Path, options_text: &str) -> Result<()> {
    let journal = find_orphan(path)?;
    let mut options = Options::default();
    options.parse(options_text)?;
    options.set("journal", "off")?;
    let pool = Pool::open_with_replay(&options, Some(journal.clone()))
        .map_err(|error| error.to_string())?;
    let hook = LogHook {
        any_thread: true,
        call: Arc::new(|entry| eprintln!("{}", entry.message)),
    };
    let closed = pool
        .completions()
        .log()
        .set_hook(Some(hook))
        .and_then(|()| pool.shut_down(None, &|| 0));
    closed.map_err(|error| error.to_string())?;
    match pool.snapshot().count(Counter::JobsFailed) {
        _ if journal.path.exists() => {
            Err(format!("{} was not replayed completely", path.display()).into())
        }
        0 => Ok(()),
        count => Err(format!("{count} job(s) failed").into()),
    }
}

fn discard_journal(path: &Path) -> Result<()> {
    let journal = find_orphan(path)?;
    let lock = journal
        .try_lock_for_recovery()?
        .ok_or("a pool is recovering the journal")?;
    Ok(journal.remove(Some(lock))?)
}
