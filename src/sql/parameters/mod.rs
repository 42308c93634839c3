//! Expands named parameters, lists and rows to SQL with `?` placeholders and a flat list of values.
//! No value is ever written into the SQL.

mod placeholders;
#[cfg(test)]
mod tests;

use foldhash::HashMap;

use crate::{
    error::{Error, ErrorKind, Result},
    job::{MAX_PARAMS, Param},
};
pub use placeholders::Placeholders;
use placeholders::{Clause, Placeholder, PlaceholderKind};

/// One element of a statement's parameters, in which `T` is the caller's type for an element.
pub enum Argument<'a, T> {
    Value(Param<'a>),
    /// Of values, or of rows, which are lists of values.
    List(&'a [T]),
    /// The name of the next element.
    Name(&'a [u8]),
}

pub trait ToArgument: Sized {
    fn to_argument(&self) -> Result<Argument<'_, Self>>;
}

#[derive(Debug)]
pub struct Expansion<'a> {
    pub sql: Vec<u8>,
    pub params: Vec<Param<'a>>,
    /// Some placeholder was bound, if only to an empty list.
    pub has_placeholders: bool,
}

/// `placeholders` must be those of `sql`.
pub fn expand<'a, T: ToArgument>(
    sql: &[u8],
    placeholders: &Placeholders,
    arguments: &'a [T],
) -> Result<Expansion<'a>> {
    let bindings = match arguments.first().map(T::to_argument) {
        Some(Ok(Argument::Name(_))) => bind_by_name(sql, placeholders, arguments)?,
        _ => bind_by_position(placeholders, arguments)?,
    };
    let expansion = Expander::expand(sql, &bindings, true)?;
    if expansion.params.len() > MAX_PARAMS {
        return Expander::expand(sql, &bindings, false);
    }
    Ok(expansion)
}

/// `sql` with a `?` for each `:name`, which is the form that a server can validate.
pub fn replace_names(sql: &[u8]) -> Vec<u8> {
    let mut output = sql.to_vec();
    for placeholder in Placeholders::find(sql).list.iter().rev() {
        if placeholder.kind == PlaceholderKind::Named {
            output.splice(placeholder.range.clone(), *b"?");
        }
    }
    output
}

type Binding<'p, 'a, T> = (&'p Placeholder, &'a T);

fn bind_by_position<'p, 'a, T>(
    placeholders: &'p Placeholders,
    arguments: &'a [T],
) -> Result<Vec<Binding<'p, 'a, T>>> {
    let positional =
        (placeholders.list.iter()).filter(|each| each.kind == PlaceholderKind::Positional);
    match positional.clone().count() {
        count if count == arguments.len() => Ok(positional.zip(arguments).collect()),
        count => Err(Error::param_count(count, arguments.len())),
    }
}

fn bind_by_name<'p, 'a, T: ToArgument>(
    sql: &[u8],
    placeholders: &'p Placeholders,
    arguments: &'a [T],
) -> Result<Vec<Binding<'p, 'a, T>>> {
    let make_error = |name: &[u8], problem: &str| {
        Error::argument(format!(
            "parameter {} {problem}",
            String::from_utf8_lossy(name)
        ))
    };
    let mut values = HashMap::with_capacity_and_hasher(arguments.len() / 2, Default::default());
    for pair in arguments.chunks(2) {
        let Argument::Name([b':' | b'@', name @ ..] | name) = pair[0].to_argument()? else {
            return Err(make_mixed_error());
        };
        let value = pair
            .get(1)
            .ok_or_else(|| make_error(name, "has no value"))?;
        if values.insert(name, value).is_some() {
            return Err(make_error(name, "is given twice"));
        }
    }
    let mut bindings = Vec::with_capacity(placeholders.list.len());
    for placeholder in &placeholders.list {
        let text = &sql[placeholder.range.clone()];
        match (placeholder.kind, values.get(&text[1..])) {
            (PlaceholderKind::Positional, _) => {
                return Err(Error::argument(
                    "the statement has a ? placeholder, but the parameters are given by name",
                ));
            }
            (_, Some(value)) => bindings.push((placeholder, *value)),
            (PlaceholderKind::Variable, None) if placeholders.has_named => {}
            (_, None) => return Err(make_error(text, "is missing")),
        }
    }
    Ok(bindings)
}

fn make_mixed_error() -> Error {
    Error::argument("either every parameter has a name, or none")
}

struct Expander<'s, 'a> {
    sql: &'s [u8],
    /// The end of the part of `sql` that is already in the output.
    offset: usize,
    pads_lists: bool,
    output: Expansion<'a>,
}

impl<'s, 'a> Expander<'s, 'a> {
    fn expand<T: ToArgument>(
        sql: &'s [u8],
        bindings: &[Binding<'_, 'a, T>],
        pads_lists: bool,
    ) -> Result<Expansion<'a>> {
        let output = Expansion {
            sql: Vec::with_capacity(sql.len() + 64),
            params: Vec::with_capacity(bindings.len()),
            has_placeholders: !bindings.is_empty(),
        };
        let mut expander = Self {
            sql,
            offset: 0,
            pads_lists,
            output,
        };
        for (index, (placeholder, argument)) in bindings.iter().enumerate() {
            expander
                .push_binding(placeholder, *argument)
                .map_err(|error| {
                    let label = match placeholder.kind {
                        PlaceholderKind::Positional => {
                            format!("{} of {}", index + 1, bindings.len())
                        }
                        _ => String::from_utf8_lossy(&sql[placeholder.range.clone()]).into(),
                    };
                    error.with_context(error.kind(), &format!("parameter {label}"))
                })?;
        }
        expander.copy_until(sql.len());
        Ok(expander.output)
    }

    fn copy_until(&mut self, end: usize) {
        self.output
            .sql
            .extend_from_slice(&self.sql[self.offset..end]);
        self.offset = end;
    }

    fn push_sql(&mut self, sql: &str) {
        self.output.sql.extend_from_slice(sql.as_bytes());
    }

    fn push_binding<T: ToArgument>(
        &mut self,
        placeholder: &Placeholder,
        argument: &'a T,
    ) -> Result<()> {
        let Argument::List(items) = argument.to_argument()? else {
            self.copy_until(placeholder.range.start);
            self.offset = placeholder.range.end;
            return self.push_value(argument);
        };
        let Some((clause, range)) = &placeholder.list_clause else {
            return Err(Error::argument(
                "a list is allowed only in IN (?) and VALUES ?",
            ));
        };
        let row_length = match items.first().map(T::to_argument) {
            Some(Ok(Argument::List(row))) => Some(row.len()),
            _ => None,
        };
        match (*clause, items.last()) {
            (
                Clause::In {
                    operand_start,
                    column_count,
                },
                None,
            ) => self.push_empty_list(operand_start, column_count, range.start),
            (Clause::Values, None) => return Err(Error::argument("VALUES needs at least one row")),
            (Clause::In { .. }, Some(last)) => {
                // Repeating an element does not change the result, and limits the number of
                // prepared statements to one for each power of two.
                let length = match self.pads_lists {
                    true => items.len().next_power_of_two(),
                    false => items.len(),
                };
                self.copy_until(range.start);
                self.push_sql("(");
                self.push_items(
                    items.iter().chain(std::iter::repeat(last)).take(length),
                    row_length,
                )?;
                self.push_sql(")");
            }
            (Clause::Values, Some(_)) => {
                self.copy_until(range.start);
                match row_length {
                    Some(_) => self.push_items(items.iter(), row_length)?,
                    None => self.push_row(argument, items.len())?,
                }
            }
        }
        self.offset = range.end;
        Ok(())
    }

    /// SQL has no empty list, but IN an empty subquery is false and NOT IN is true, even for NULL.
    fn push_empty_list(
        &mut self,
        operand_start: Option<usize>,
        column_count: usize,
        list_start: usize,
    ) {
        // Without the constant, MariaDB's UPDATE and DELETE would scan and lock the whole table.
        let operand_start = operand_start.filter(|start| *start >= self.offset);
        if let Some(start) = operand_start {
            self.copy_until(start);
            self.push_sql(" (FALSE AND ");
        }
        self.copy_until(list_start);
        self.push_sql("(SELECT NULL");
        self.push_sql(&",NULL".repeat(column_count - 1));
        self.push_sql(" FROM DUAL WHERE FALSE)");
        if operand_start.is_some() {
            self.push_sql(")");
        }
    }

    /// The items are rows if there is a `row_length`, and otherwise values.
    fn push_items<T: ToArgument + 'a>(
        &mut self,
        items: impl Iterator<Item = &'a T>,
        row_length: Option<usize>,
    ) -> Result<()> {
        for (index, item) in items.enumerate() {
            // The caller tries again without padding, so the rest need not be copied.
            if self.output.params.len() > MAX_PARAMS {
                return match self.pads_lists {
                    true => Ok(()),
                    false => Err(make_too_many_values_error()),
                };
            }
            if index > 0 {
                self.push_sql(",");
            }
            let (result, noun) = match row_length {
                Some(length) => (self.push_row(item, length), "row"),
                None => (self.push_value(item), "element"),
            };
            result.map_err(|error| {
                error.with_context(error.kind(), &format!("{noun} {}", index + 1))
            })?;
        }
        Ok(())
    }

    fn push_row<T: ToArgument>(&mut self, row: &'a T, expected_length: usize) -> Result<()> {
        let Argument::List(values) = row.to_argument()? else {
            return Err(Error::argument("expected a list, like row 1"));
        };
        if values.len() != expected_length {
            return Err(Error::argument(format!(
                "it has {} value(s), but row 1 has {expected_length}",
                values.len()
            )));
        }
        self.push_sql("(");
        self.push_items(values.iter(), None)?;
        self.push_sql(")");
        Ok(())
    }

    fn push_value<T: ToArgument>(&mut self, value: &'a T) -> Result<()> {
        match value.to_argument()? {
            Argument::Value(param) => {
                param.checked_length()?;
                self.output.sql.push(b'?');
                self.output.params.push(param);
                Ok(())
            }
            Argument::List(_) => Err(Error::argument("expected a value, not a list")),
            Argument::Name(_) => Err(make_mixed_error()),
        }
    }
}

fn make_too_many_values_error() -> Error {
    Error::new(
        ErrorKind::TooLarge,
        format!("the statement's values exceed the protocol's limit of {MAX_PARAMS}"),
    )
}
