//! Work on a thread of its own, for a program that embeds the engine. Signals stay that program's business.

use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::stop::Stop;
use crate::error::{Error, Result};

/// Dropping it stops the work, and waits until that has left things in order.
pub struct Job<M> {
    messages: Receiver<Result<Option<M>>>,
    stop: Stop,
    thread: Option<JoinHandle<()>>,
}

/// Holds up the work until its last message has been taken.
pub struct Messages<M>(Sender<Result<Option<M>>>);

impl<M> Messages<M> {
    pub fn send(&self, message: M) -> Result<()> {
        self.0.send(Ok(Some(message))).map_err(|_| Error::Interrupted)
    }
}

impl<M> Clone for Messages<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M: Send + 'static> Job<M> {
    pub fn start(work: impl FnOnce(Messages<M>) -> Result<()> + Send + 'static) -> Result<Self> {
        let ((sender, messages), stop) = (crossbeam_channel::bounded(1), Stop::default());
        let governing = stop.clone();
        let run = move || drop(sender.send(governing.govern(|| work(Messages(sender.clone()))).map(|()| None)));
        // As much as a main thread has, which is where the command runs.
        let thread = std::thread::Builder::new().name("xlake".into()).stack_size(8 << 20).spawn(run);
        let thread = thread.map_err(|error| Error::Failed(format!("cannot start a thread: {error}")))?;
        Ok(Self { messages, stop, thread: Some(thread) })
    }

    /// `None` if nothing came in that time. After an error, or `Ok(None)`, the work has ended.
    pub fn next_within(&mut self, time: Duration) -> Option<Result<Option<M>>> {
        let message = match self.messages.recv_timeout(time) {
            _ if self.thread.is_none() => Ok(None),
            Err(RecvTimeoutError::Timeout) => return None,
            received => received.unwrap_or_else(|_| Err(Error::bug("the work stopped"))),
        };
        if !matches!(message, Ok(Some(_))) {
            self.close();
        }
        Some(message)
    }
}

impl<M: Send + 'static> Iterator for Job<M> {
    type Item = Result<M>;

    fn next(&mut self) -> Option<Result<M>> {
        std::iter::repeat_with(|| self.next_within(Duration::from_secs(60))).flatten().next()?.transpose()
    }
}

impl<M> Job<M> {
    pub fn close(&mut self) {
        self.stop.ask();
        self.messages = crossbeam_channel::bounded(0).1;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl<M> Drop for Job<M> {
    fn drop(&mut self) {
        self.close();
    }
}
