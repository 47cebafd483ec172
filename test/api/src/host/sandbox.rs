//! Forbidding system calls, as a container runtime may.

use std::mem::offset_of;

use libc::{seccomp_data, sock_filter};

use crate::runner::skip;

/// Makes a system call fail with `errno` in this thread and its future ones. With `level`, only
/// where its second argument has that value.
pub fn forbid(call: libc::c_long, level: Option<i32>, errno: i32) {
    let step = |code: u32, k: u32, jf| sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let load = |offset: usize| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset as u32, 0);
    let unless_equal_skip = |value: u32, steps| step(libc::BPF_JMP | libc::BPF_JEQ, value, steps);
    let mut steps = [
        load(offset_of!(seccomp_data, nr)),
        unless_equal_skip(call as u32, 3),
        load(offset_of!(seccomp_data, args) + 8),
        unless_equal_skip(level.unwrap_or(0) as u32, level.is_some().into()),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    // SAFETY: the program outlives the calls.
    let installed = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
            && libc::prctl(
                libc::PR_SET_SECCOMP,
                libc::SECCOMP_MODE_FILTER,
                &raw const program,
            ) == 0
    };
    if !installed {
        skip("the kernel takes no seccomp filter");
    }
}
