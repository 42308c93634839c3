//! Expands arbitrary SQL with each form of argument.

use crate::{
    error::Result,
    job::Param,
    sql::parameters::{Argument, Placeholders, ToArgument, expand, replace_names},
};

#[derive(Clone, Copy)]
enum Sample {
    Value,
    List(&'static [Sample]),
    Name,
}

impl ToArgument for Sample {
    fn to_argument(&self) -> Result<Argument<'_, Self>> {
        Ok(match self {
            Self::Value => Argument::Value(Param::Null),
            Self::List(items) => Argument::List(items),
            Self::Name => Argument::Name(b"t"),
        })
    }
}

pub fn expand_with_sample_arguments(sql: &[u8]) {
    const ROW: Sample = Sample::List(&[Sample::Value; 3]);
    let placeholders = Placeholders::find(sql);
    for sample in [
        Sample::Value,
        Sample::List(&[]),
        ROW,
        Sample::List(&[ROW; 3]),
    ] {
        for arguments in [&[sample][..], &[sample; 2], &[Sample::Name, sample]] {
            let _ = expand(sql, &placeholders, arguments);
        }
    }
    assert!(replace_names(sql).len() <= sql.len());
}
