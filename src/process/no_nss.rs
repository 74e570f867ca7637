//! Stand-ins for the C library's look-ups of host names, which slotinit does by itself.
//!
//! The originals load the image's NSS modules, which can crash a static program. Libraries refer to
//! them all the same. With these, such a call would only fail, and the originals are not linked.

use libc::{addrinfo, c_char, c_int};

#[unsafe(no_mangle)]
extern "C" fn getaddrinfo(
    _host: *const c_char,
    _service: *const c_char,
    _hints: *const addrinfo,
    _found: *mut *mut addrinfo,
) -> c_int {
    libc::EAI_FAIL
}

#[unsafe(no_mangle)]
extern "C" fn freeaddrinfo(_found: *mut addrinfo) {}
