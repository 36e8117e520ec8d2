//! A fixed set of threads for heavy work.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::oneshot;

use super::stop;
use crate::error::{Error, Result};

/// Returns how to hand its result over.
type Job = Box<dyn FnOnce() -> Option<Reply> + Send>;
type Reply = Box<dyn FnOnce() + Send>;

const GATHERED_REPLIES: usize = 8;

pub struct Pool {
    jobs: crossbeam_channel::Sender<Job>,
}

impl Pool {
    /// The threads end when the pool is dropped. Nothing waits for them, so that Ctrl-C is answered at once.
    pub fn new(threads: usize) -> Result<Self> {
        // The queue needs no bound of its own: each stage waits for its jobs.
        let (jobs, queue) = crossbeam_channel::unbounded::<Job>();
        let replies = Arc::default();
        for number in 0..threads {
            let (queue, replies) = (queue.clone(), Arc::clone(&replies));
            std::thread::Builder::new()
                .name(format!("xlake-{number}"))
                .spawn(stop::inheriting(move || work(&queue, &replies, threads)))
                .map_err(|error| Error::Failed(format!("cannot start {threads} threads: {error}; lower --threads")))?;
        }
        Ok(Self { jobs })
    }

    /// Queues the work at once. Dropping the future before a thread takes it cancels it.
    pub fn run<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> Result<T> + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        // If either send fails, the other side is gone and `answer` says so.
        let _ = self.jobs.send(Box::new(move || {
            let outcome = (!reply.is_closed()).then(|| catch_unwind(AssertUnwindSafe(work)))?;
            let outcome = outcome.unwrap_or_else(|_| Err(Error::bug("a stage panicked")));
            Some(Box::new(move || drop(reply.send(outcome))))
        }));
        async move { answer.await.unwrap_or_else(|_| Err(Error::bug("the thread pool stopped"))) }
    }
}

/// A reply wakes the thread that drives the stages, which takes a core from the pool. So while there is other work,
/// replies gather for a moment.
fn work(queue: &crossbeam_channel::Receiver<Job>, replies: &Mutex<Vec<Reply>>, threads: usize) {
    for job in queue {
        let reply = job();
        let mut replies = replies.lock().unwrap_or_else(PoisonError::into_inner);
        replies.extend(reply);
        if queue.len() < threads || replies.len() >= GATHERED_REPLIES {
            let ready = std::mem::take(&mut *replies);
            drop(replies);
            ready.into_iter().for_each(|reply| reply());
        }
    }
}

/// Runs work that waits for a disk or a network, on a thread that is not the pool's.
pub async fn wait_for<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(stop::inheriting(work)).await.map_err(Error::bug)?
}
