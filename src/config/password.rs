//! The sources of a password that changes while the pool is open.

use std::{path::Path, sync::Arc};

use super::{
    Options,
    error::{Result, reject},
};

/// A password, or why there is none.
type ProviderResult = std::result::Result<String, &'static str>;

/// Returns the password for one login.
#[derive(Clone)]
pub struct PasswordProvider(Arc<dyn Fn() -> ProviderResult + Send + Sync>);

impl PasswordProvider {
    pub fn new(provide: impl Fn() -> ProviderResult + Send + Sync + 'static) -> Self {
        Self(Arc::new(provide))
    }

    pub fn get_password(&self) -> ProviderResult {
        self.0()
    }
}

#[cfg(test)]
impl PartialEq for PasswordProvider {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Returns the password that the option file at `path` now contains.
pub fn read_password_from_file(path: &Path) -> Result<String> {
    let mut options = Options::default();
    options.read_file(path)?;
    match options.config.password_source {
        Some(_) => Ok(options.config.password),
        None => reject("the option file no longer contains a password"),
    }
}
