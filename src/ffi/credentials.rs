//! Passwords that change while a pool is open.

use std::ffi::{CStr, c_char, c_void};

use super::{
    call::*,
    options::asyncpool_options,
    pool::{asyncpool, validate_pool},
    types::*,
};
use crate::config::PasswordProvider;

/// Fits the access tokens of cloud providers, which reach several KiB.
const PASSWORD_BUFFER_BYTES: usize = 64 << 10;

/// Writes a NUL-terminated UTF-8 password to `buffer`, whose `capacity` is 64 KiB, and returns true.
/// Returning false fails this login, which the pool retries like any other.
pub type asyncpool_password_callback = Option<
    unsafe extern "C" fn(buffer: *mut c_char, capacity: usize, user_data: *mut c_void) -> bool,
>;

struct HostProvider {
    callback: unsafe extern "C" fn(*mut c_char, usize, *mut c_void) -> bool,
    user_data: usize,
    release: asyncpool_release,
}

impl HostProvider {
    fn get_password(&self) -> Result<String, &'static str> {
        let mut buffer = vec![0_u8; PASSWORD_BUFFER_BYTES];
        let user_data = self.user_data as *mut c_void;
        if !unsafe { (self.callback)(buffer.as_mut_ptr().cast(), buffer.len(), user_data) } {
            return Err("it returned no password");
        }
        let text =
            CStr::from_bytes_until_nul(&buffer).map_err(|_| "the password is not terminated")?;
        Ok(text
            .to_str()
            .map_err(|_| "the password is not valid UTF-8")?
            .into())
    }
}

impl Drop for HostProvider {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            unsafe { release(self.user_data as *mut c_void) }
        }
    }
}

/// Sets a callback that supplies the password of each login, such as a short-lived token, instead
/// of the `password` option. NULL removes it.
///
/// The callback runs on a pool thread, also during pool_open(), and never twice at once for one
/// pool. It must not call that pool. It may block, but closing the pool waits for it to return, and
/// does not call it again.
///
/// Unless this call is rejected or `callback` is NULL, `release` is called once, after `options` is
/// freed and each pool opened with it is closed, inside the last of those calls. It may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_options_set_password_provider(
    options: Option<&mut asyncpool_options>,
    callback: asyncpool_password_callback,
    user_data: *mut c_void,
    release: asyncpool_release,
) -> asyncpool_status {
    return_status(|| {
        let options = require(options, "options")?;
        options.0.set_password_provider(callback.map(|callback| {
            let provider = HostProvider {
                callback,
                user_data: user_data as usize,
                release,
            };
            PasswordProvider::new(move || provider.get_password())
        }));
        Ok(())
    })
}

/// Sets the password of later logins. Open connections stay open. Never waits. A pool that has a
/// password provider rejects the call with ASYNCPOOL_ERR_MISUSE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_set_password(
    pool: *mut asyncpool,
    password: *const c_char,
) -> asyncpool_status {
    return_status(|| unsafe {
        validate_pool(pool)?
            .core
            .set_password(read_text(password, "password")?)
    })
}
