//! Runs that go on in the background.

use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex};
use std::task::{Context, Poll, Waker};

use tenon_graph::Tensor;

use super::{Network, RunOptions};
use crate::contain::contain;
use crate::execute::Binding;
use crate::sync::{lock, wait_while};
use crate::{Error, Priority, Result};

/// The outputs of a run that was spawned: a future for any executor, or something to wait for.
/// Dropping it does not cancel the run.
#[derive(Debug)]
#[must_use]
pub struct PendingRun(Arc<(Mutex<Completion>, Condvar)>);

#[derive(Debug, Default)]
struct Completion {
    result: Option<Result<Vec<Tensor>>>,
    has_ended: bool,
    waker: Option<Waker>,
}

impl Completion {
    fn collect(&mut self) -> Result<Vec<Tensor>> {
        let taken = || Err(Error::Setting("the outputs of this run have been taken".into()));
        self.result.take().unwrap_or_else(taken)
    }
}

impl Network {
    /// Queues a run, to be carried out on one of the runtime's threads.
    ///
    /// ```
    /// # std::env::set_current_dir("../../tests/examples").unwrap();
    /// # let network = tenon::Runtime::new()?.load(tenon::Model::from_file("digits.tflite")?)?;
    /// let picture = tenon::Tensor::from_slice([1, 8, 8, 1], &[0.0f32; 64])?;
    /// let pending = network.spawn(vec![picture], &tenon::RunOptions::new())?;
    /// let outputs = pending.wait()?; // or `pending.await?`
    /// assert_eq!(outputs[0].info().shape(), [1, 10]);
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn spawn(&self, inputs: Vec<Tensor>, options: &RunOptions) -> Result<PendingRun> {
        let pending = PendingRun(Arc::default());
        let shared = pending.0.clone();
        self.spawn_then(inputs, options, move |result| {
            let mut completion = lock(&shared.0);
            (completion.result, completion.has_ended) = (Some(result), true);
            let waker = completion.waker.take();
            drop(completion);
            shared.1.notify_all();
            waker.into_iter().for_each(Waker::wake);
        })?;
        Ok(pending)
    }

    /// Queues a run, and gives its result to `callback` on the thread that carried it out.
    /// That thread serves no other run meanwhile, so the callback must not wait for one.
    pub fn spawn_then(
        &self,
        inputs: Vec<Tensor>,
        options: &RunOptions,
        callback: impl FnOnce(Result<Vec<Tensor>>) + Send + 'static,
    ) -> Result<()> {
        let (network, priority, options) = (self.clone(), options.priority, options.clone());
        let job = move || {
            // The run holds the network no longer than it must, so a caller who has the result can unload it.
            let run = move || {
                network
                    .run_fresh(inputs.iter().map(Binding::read_tensor).collect(), options.context())
            };
            callback(contain(run));
        };
        self.enqueue(priority, job)
    }

    /// Queues `job` among the spawned runs. It is for a run that [`spawn`](Self::spawn) cannot
    /// describe, such as a session's or one with registered buffers. It must not wait for another.
    pub fn enqueue(&self, priority: Priority, job: impl FnOnce() + Send + 'static) -> Result<()> {
        self.0.runtime.0.run_queue.push(priority, Box::new(job))
    }
}

impl PendingRun {
    /// Blocks until the run has ended.
    pub fn wait(self) -> Result<Vec<Tensor>> {
        let (completion, arrived) = &*self.0;
        wait_while(arrived, lock(completion), |completion| !completion.has_ended).collect()
    }
}

impl Future for PendingRun {
    type Output = Result<Vec<Tensor>>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut completion = lock(&self.0.0);
        if completion.has_ended {
            return Poll::Ready(completion.collect());
        }
        completion.waker = Some(context.waker().clone());
        Poll::Pending
    }
}
