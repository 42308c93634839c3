//! Directories that only the user can access, on Windows.

#![allow(unsafe_code)]

use std::{
    ffi::{OsStr, c_void},
    io,
    os::windows::ffi::OsStrExt,
    path::Path,
    ptr, slice,
};

use windows_sys::Win32::{
    Foundation::{HANDLE, LocalFree},
    Security::{
        Authorization::{
            ConvertSidToStringSidW, ConvertStringSecurityDescriptorToSecurityDescriptorW,
            GetNamedSecurityInfoW, SDDL_REVISION_1, SE_FILE_OBJECT,
        },
        GetTokenInformation, OWNER_SECURITY_INFORMATION, PSID, SECURITY_ATTRIBUTES, TOKEN_USER,
        TokenUser,
    },
    Storage::FileSystem::CreateDirectoryW,
};

/// `GetCurrentProcessToken()`, which is an inline function.
const PROCESS_TOKEN: HANDLE = -4isize as HANDLE;
/// The owner of everything on a file system without owners, such as FAT.
const EVERYONE_SID: &str = "S-1-1-0";

/// Memory that a system call has allocated.
#[derive(Default)]
struct LocalMemory(*mut c_void);

impl Drop for LocalMemory {
    fn drop(&mut self) {
        unsafe { LocalFree(self.0) };
    }
}

fn check_status(status: i32) -> io::Result<()> {
    match status {
        0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

fn to_wide_string(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

unsafe fn format_sid(sid: PSID) -> io::Result<String> {
    let mut text = ptr::null_mut();
    unsafe {
        check_status(ConvertSidToStringSidW(sid, &mut text))?;
        let _memory = LocalMemory(text.cast());
        let length = (0..).take_while(|index| *text.add(*index) != 0).count();
        Ok(String::from_utf16_lossy(slice::from_raw_parts(
            text, length,
        )))
    }
}

fn get_user_sid() -> io::Result<String> {
    // The structure is followed by the SID, which has at most 68 bytes.
    let mut buffer = [0usize; 32];
    let (size, user) = (
        size_of_val(&buffer) as u32,
        buffer.as_mut_ptr().cast::<TOKEN_USER>(),
    );
    unsafe {
        check_status(GetTokenInformation(
            PROCESS_TOKEN,
            TokenUser,
            user.cast(),
            size,
            &mut 0,
        ))?;
        format_sid((*user).User.Sid)
    }
}

/// Creates one directory. Its files are accessible to the user, the system and administrators.
pub fn create_private_directory(path: &Path) -> io::Result<()> {
    // The owner is explicit, since that of an elevated process's files would be the administrators.
    let user = get_user_sid()?;
    let definition = format!("O:{user}D:P(A;OICI;FA;;;{user})(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)");
    let mut descriptor = LocalMemory::default();
    unsafe {
        check_status(ConvertStringSecurityDescriptorToSecurityDescriptorW(
            to_wide_string(definition).as_ptr(),
            SDDL_REVISION_1,
            &mut descriptor.0,
            ptr::null_mut(),
        ))?;
        let attributes = SECURITY_ATTRIBUTES {
            nLength: size_of::<SECURITY_ATTRIBUTES>() as u32,
            lpSecurityDescriptor: descriptor.0,
            bInheritHandle: 0,
        };
        check_status(CreateDirectoryW(to_wide_string(path).as_ptr(), &attributes))
    }
}

pub fn is_owned_by_user(path: &Path) -> bool {
    let (mut owner, mut descriptor) = (ptr::null_mut(), LocalMemory::default());
    let error = unsafe {
        GetNamedSecurityInfoW(
            to_wide_string(path).as_ptr(),
            SE_FILE_OBJECT,
            OWNER_SECURITY_INFORMATION,
            &mut owner,
            ptr::null_mut(),
            ptr::null_mut(),
            ptr::null_mut(),
            &mut descriptor.0,
        )
    };
    error == 0
        && (owner.is_null()
            || unsafe { format_sid(owner) }.is_ok_and(|owner| {
                owner == EVERYONE_SID || get_user_sid().is_ok_and(|user| user == owner)
            }))
}
