//! SIGINT and SIGTERM. The first asks the work to stop at its next safe point, and a second ends the process.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::error::{Error, Result};

static IS_ASKED: LazyLock<watch::Sender<bool>> = LazyLock::new(|| watch::Sender::new(false));

/// Until this is called, a signal ends the process as usual.
pub fn listen() -> Result<()> {
    static STARTED: LazyLock<Result<()>> = LazyLock::new(start_listening);
    STARTED.clone()
}

fn start_listening() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().map_err(Error::bug)?;
    let mut next_signal = {
        let _inside = runtime.enter();
        signals().map_err(Error::bug)?
    };
    let listen = move || {
        runtime.block_on(next_signal());
        IS_ASKED.send_replace(true);
        // A scheduler may signal a process and its group, which is one request and not two.
        let first = Instant::now();
        while first.elapsed() < Duration::from_millis(500) {
            runtime.block_on(next_signal());
        }
        std::process::exit(1)
    };
    std::thread::Builder::new().spawn::<_, ()>(listen).map(drop).map_err(Error::bug)
}

#[cfg(unix)]
fn signals() -> std::io::Result<impl AsyncFnMut()> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} })
}

#[cfg(windows)]
fn signals() -> std::io::Result<impl AsyncFnMut()> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move || drop(interrupt.recv().await))
}

pub fn check() -> Result<()> {
    if *IS_ASKED.borrow() { Err(Error::Interrupted) } else { Ok(()) }
}

/// Drops the work when a stop is asked for.
pub async fn unless_asked<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut is_asked = IS_ASKED.subscribe();
    tokio::select! {
        biased;
        _ = is_asked.wait_for(|is_asked| *is_asked) => Err(Error::Interrupted),
        outcome = work => outcome,
    }
}

pub fn sleep(time: Duration) -> Result<()> {
    let start = Instant::now();
    while let Some(left) = time.checked_sub(start.elapsed()) {
        check()?;
        std::thread::sleep(left.min(Duration::from_millis(50)));
    }
    check()
}
