//! Statements whose parameters contain names or lists.

use std::{cell::RefCell, num::NonZeroUsize, rc::Rc};

use lru::LruCache;

use super::{
    call::{read_array, read_bytes},
    types::*,
    value,
};
use crate::{
    error::{Error, Result},
    job::Job,
    sql::parameters::{Argument, Placeholders, ToArgument, expand},
};

const MAX_CACHED_SQL_COUNT: NonZeroUsize = NonZeroUsize::new(512).unwrap();
const MAX_CACHED_SQL_BYTES: usize = 4 << 10;

type PlaceholderCache = LruCache<Box<[u8]>, Rc<Placeholders>, foldhash::fast::RandomState>;

/// A value whose pointers the caller has guaranteed to be valid, as are those of its elements.
#[repr(transparent)]
struct ValidValue(asyncpool_value);

impl ToArgument for ValidValue {
    fn to_argument(&self) -> Result<Argument<'_, Self>> {
        let asyncpool_value { data, length, .. } = self.0;
        let items = data.cast::<Self>();
        match (self.0.kind, self.0.reserved) {
            (ASYNCPOOL_TYPE_LIST, 0) if length > 0 && !items.is_aligned() => Err(Error::argument(
                "the `data` of a list must point to an array of asyncpool_value",
            )),
            (ASYNCPOOL_TYPE_LIST, 0) => {
                unsafe { read_array(items, length, "`data`") }.map(Argument::List)
            }
            (ASYNCPOOL_TYPE_NAME, 0) => {
                unsafe { read_bytes(data, length, "a name") }.map(Argument::Name)
            }
            _ => unsafe { value::to_param(&self.0) }.map(Argument::Value),
        }
    }
}

#[inline]
pub(super) fn needs_expansion(params: &[asyncpool_value]) -> bool {
    (params.iter()).any(|param| matches!(param.kind, ASYNCPOOL_TYPE_LIST | ASYNCPOOL_TYPE_NAME))
}

pub(super) unsafe fn add_expanded_statement(
    job: &mut Job,
    sql: &[u8],
    params: &[asyncpool_value],
    prepared: bool,
) -> Result<()> {
    let arguments =
        unsafe { read_array(params.as_ptr().cast::<ValidValue>(), params.len(), "params")? };
    add_with_arguments(job, sql, arguments, prepared)
}

pub(super) fn add_with_arguments(
    job: &mut Job,
    sql: &[u8],
    arguments: &[impl ToArgument],
    prepared: bool,
) -> Result<()> {
    let expansion = expand(sql, &get_placeholders(sql), arguments)?;
    let prepared = prepared || expansion.has_placeholders;
    job.add(
        &expansion.sql,
        &expansion.params,
        |param| Ok(*param),
        prepared,
    )
}

fn get_placeholders(sql: &[u8]) -> Rc<Placeholders> {
    thread_local! {
        static CACHE: RefCell<PlaceholderCache> =
            RefCell::new(LruCache::with_hasher(MAX_CACHED_SQL_COUNT, Default::default()));
    }
    let find = || Rc::new(Placeholders::find(sql));
    if sql.len() > MAX_CACHED_SQL_BYTES {
        return find();
    }
    // `try_with`, because the host may call the library from a thread-local destructor.
    let cached = CACHE.try_with(|cache| {
        let mut cache = cache.borrow_mut();
        match cache.get(sql) {
            Some(placeholders) => placeholders.clone(),
            None => cache.get_or_insert(sql.into(), find).clone(),
        }
    });
    cached.unwrap_or_else(|_| find())
}
