//! Requests to stop work at its next safe point. In the command they are SIGINT and SIGTERM, and a second one ends
//! the process. A program that embeds the engine gives each piece of work a [`Stop`] of its own.

use std::cell::RefCell;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::error::{Error, Result};

#[derive(Clone, Default)]
pub struct Stop(watch::Sender<bool>);

static SIGNALS: LazyLock<Stop> = LazyLock::new(Stop::default);

thread_local! {
    static OWN: RefCell<Option<Stop>> = const { RefCell::new(None) };
}

impl Stop {
    pub fn ask(&self) {
        self.0.send_replace(true);
    }

    /// The work heeds this, and not the signals.
    pub fn govern<T>(self, work: impl FnOnce() -> T) -> T {
        governed(Some(self), work)
    }
}

fn governed<T>(stop: Option<Stop>, work: impl FnOnce() -> T) -> T {
    let outer = OWN.replace(stop);
    let outcome = work();
    OWN.set(outer);
    outcome
}

/// Work for another thread, which stops when this thread's does.
pub fn inheriting<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let stop = OWN.with_borrow(Clone::clone);
    move || governed(stop, work)
}

fn with_current<T>(work: impl FnOnce(&watch::Sender<bool>) -> T) -> T {
    OWN.with_borrow(|own| work(&own.as_ref().unwrap_or(&SIGNALS).0))
}

/// Until this is called, a signal ends the process as usual.
pub fn listen() -> Result<()> {
    static STARTED: LazyLock<Result<()>> = LazyLock::new(start_listening);
    if OWN.with_borrow(Option::is_some) { Ok(()) } else { STARTED.clone() }
}

/// For the time that a child has the terminal. Children still get the signal.
pub fn ignore_interrupts() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().map_err(Error::bug)?;
    // The first poll installs a handler, which stays.
    runtime
        .block_on(async { futures::FutureExt::now_or_never(tokio::signal::ctrl_c()).unwrap_or(Ok(())) })
        .map_err(Error::bug)
}

fn start_listening() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().map_err(Error::bug)?;
    let mut next_signal = {
        let _inside = runtime.enter();
        signals().map_err(Error::bug)?
    };
    let listen = move || {
        runtime.block_on(next_signal());
        SIGNALS.ask();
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
    if with_current(|is_asked| *is_asked.borrow()) { Err(Error::Interrupted) } else { Ok(()) }
}

/// Drops the work when a stop is asked for.
pub async fn unless_asked<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut is_asked = with_current(watch::Sender::subscribe);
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
