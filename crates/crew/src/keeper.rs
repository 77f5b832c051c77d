//! The process between the supervisor and one attempt. It outlives both for long enough to end
//! every descendant and to remove the attempt's temporary folder.

use std::{
    ffi::{OsStr, OsString},
    fs,
    io::{self, BufRead},
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{ExitStatus, Stdio},
    time::{Duration, Instant},
};

use nix::{
    sys::{
        signal::{Signal, kill, killpg},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};
use tokio::{
    io::AsyncWriteExt,
    process::Command,
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

/// Between `SIGTERM` and `SIGKILL`.
const GRACE: Duration = Duration::from_secs(1);
/// A process that is stuck in the kernel, or belongs to another user, cannot be killed.
const LONGEST_SWEEP: Duration = Duration::from_secs(5);

/// Runs the program on the first line of standard input, until it ends or the input closes.
/// Gives its exit code, or as a shell does 128 plus its signal.
pub async fn keep(scratch: &Path, program: &OsStr, arguments: &[OsString]) -> io::Result<i32> {
    // Descendants that lose their parent become children of this process, even daemons.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;
    let mut input = Vec::new();
    io::stdin().lock().read_until(b'\n', &mut input)?;
    let status = match input.is_empty() {
        true => Err(io::Error::other("the supervisor went before it gave the input")),
        false => run(Command::new(program).args(arguments).env("TMPDIR", scratch), input).await,
    };
    end_orphans().await;
    let _ = fs::remove_dir_all(scratch);
    let status = status?;
    Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default()))
}

async fn run(command: &mut Command, input: Vec<u8>) -> io::Result<ExitStatus> {
    let mut terminated = signal(SignalKind::terminate())?;
    let (closing, closed) = oneshot::channel();
    std::thread::spawn(move || closing.send(io::copy(&mut io::stdin(), &mut io::sink())));
    let mut child = command.stdin(Stdio::piped()).process_group(0).spawn()?;
    let group = Pid::from_raw(child.id().expect("not yet awaited").cast_signed());
    let mut stdin = child.stdin.take().expect("piped");
    // A program need not read its input.
    tokio::spawn(async move { stdin.write_all(&input).await });
    let told_to_end = tokio::select! {
        _ = child.wait() => false,
        _ = closed => true,
        _ = terminated.recv() => true,
    };
    if told_to_end {
        let _ = killpg(group, Signal::SIGTERM);
        let _ = tokio::time::timeout(GRACE, child.wait()).await;
        let _ = child.start_kill();
    }
    let _ = killpg(group, Signal::SIGKILL);
    child.wait().await
}

/// Each round's victims hand their own children on to the next. A child's id is not reused until
/// it is awaited here, so no stranger is hit.
async fn end_orphans() {
    let deadline = Instant::now() + LONGEST_SWEEP;
    while let Ok(status) = waitpid(None, Some(WaitPidFlag::WNOHANG))
        && Instant::now() < deadline
    {
        if status == WaitStatus::StillAlive {
            children().for_each(|child| _ = kill(child, Signal::SIGKILL));
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}

fn children() -> impl Iterator<Item = Pid> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|process| {
        let id = process.file_name().to_str()?.parse().ok()?;
        let stat = fs::read(process.path().join("stat")).ok()?;
        // "id (name) state parent ...", where the name may hold anything.
        let stat = String::from_utf8_lossy(&stat);
        let parent = stat.rsplit_once(") ")?.1.split(' ').nth(1)?;
        (parent.parse() == Ok(std::process::id())).then(|| Pid::from_raw(id))
    })
}
