//! A minimal PID 1. It runs the agent as its child, passes on signals, and reaps the orphans of a killed server.

use std::io;
use std::process::{Command, ExitCode};

use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

/// Gives the agent's exit code. The container, and with it the server, ends when the agent does.
pub fn supervise() -> io::Result<ExitCode> {
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGCHLD]);
    signals.thread_block()?;
    let child = Command::new(std::env::current_exe()?).args(std::env::args_os().skip(1)).spawn()?;
    let agent = Pid::from_raw(child.id().cast_signed());
    loop {
        match signals.wait()? {
            Signal::SIGCHLD => {}
            signal => kill(agent, signal)?,
        }
        loop {
            match waitpid(None, Some(WaitPidFlag::WNOHANG))? {
                WaitStatus::Exited(pid, code) if pid == agent => return Ok(u8::try_from(code).unwrap_or(1).into()),
                WaitStatus::Signaled(pid, ..) if pid == agent => return Ok(ExitCode::FAILURE),
                WaitStatus::StillAlive => break,
                _ => {}
            }
        }
    }
}

/// Undoes the block that the agent inherits from `supervise`.
pub fn unblock_signals() -> io::Result<()> {
    Ok(SigSet::empty().thread_set_mask()?)
}
