//! The password of a pool's logins, which can change while the pool is open.

use std::{cell::RefCell, path::PathBuf, time::Duration};

use parking_lot::{Mutex, ReentrantMutex};

use crate::{
    config::{Config, PasswordProvider, read_password_from_file},
    error::{Error, ErrorKind, Result},
};

pub struct Credentials {
    passwords: Mutex<Passwords>,
    option_file: Option<PathBuf>,
    /// Locked during a call, so that calls never overlap. Reentrant, since a binding's garbage
    /// collector can close the pool from inside the provider.
    provider: Option<ReentrantMutex<RefCell<Option<PasswordProvider>>>>,
}

struct Passwords {
    current: String,
    /// The option file's password when it was last read.
    from_file: String,
}

impl Credentials {
    /// Takes the provider out of `config`, which a thread may still hold after the pool has closed.
    pub fn new(config: &mut Config) -> Self {
        let provider = config.password_provider.take();
        Self {
            passwords: Mutex::new(Passwords {
                current: config.password.clone(),
                from_file: config.password.clone(),
            }),
            option_file: config
                .password_source
                .clone()
                .filter(|_| provider.is_none()),
            provider: provider.map(|provider| ReentrantMutex::new(RefCell::new(Some(provider)))),
        }
    }

    pub fn set_password(&self, password: &str) -> Result<()> {
        if self.provider.is_some() {
            let message = "the pool has a password provider, which supplies every password";
            return Err(Error::new(ErrorKind::Misuse, message));
        }
        self.passwords.lock().current = password.into();
        Ok(())
    }

    /// Calls the provider if there is one, which can block. `lock_timeout` bounds the wait for its
    /// other calls, so that a provider that hangs does not accumulate login threads.
    pub fn get_password(&self, lock_timeout: Duration) -> Result<String> {
        let Some(provider) = &self.provider else {
            return Ok(self.passwords.lock().current.clone());
        };
        let make_error = |cause| {
            Error::new(
                ErrorKind::Connection,
                format!("the password provider failed: {cause}"),
            )
        };
        let guard = (provider.try_lock_for(lock_timeout))
            .ok_or_else(|| make_error("an earlier call has not returned within connect_timeout"))?;
        let provider = guard.borrow().clone().ok_or_else(Error::closed)?;
        provider.get_password().map_err(make_error)
    }

    /// Reads the option file again, and returns the current password if it is not `denied_password`.
    pub fn reload_password(&self, denied_password: &str) -> Result<Option<String>> {
        // Read outside the lock, which the host's thread takes in `set_password`.
        let file_password = self.option_file.as_deref().map(read_password_from_file);
        let mut passwords = self.passwords.lock();
        if let Some(Ok(password)) = &file_password
            && *password != passwords.from_file
        {
            (passwords.current, passwords.from_file) = (password.clone(), password.clone());
        }
        if self.provider.is_none() && passwords.current != denied_password {
            return Ok(Some(passwords.current.clone()));
        }
        file_password.transpose()?;
        Ok(None)
    }

    /// Tells an operator where to put a new password.
    pub fn describe_remedy(&self) -> String {
        match &self.option_file {
            _ if self.provider.is_some() => {
                "the password provider is called for each attempt".into()
            }
            Some(path) => format!("update the password in {}", path.display()),
            None => "set the current password with pool_set_password".into(),
        }
    }

    /// Waits for a running call of the provider and prevents further ones, so that the host can free
    /// its data.
    pub fn remove_provider(&self) {
        if let Some(provider) = &self.provider {
            provider.lock().take();
        }
    }
}
