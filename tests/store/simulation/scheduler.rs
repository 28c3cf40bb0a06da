//! Simulated time, and an executor whose every choice comes from a seed.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::StdRng;

/// The time since the run began. It moves only when no task is ready.
#[derive(Clone, Default)]
pub struct Time(Arc<Mutex<Timers>>);

#[derive(Default)]
struct Timers {
    now: Duration,
    sleepers: BTreeMap<Duration, Vec<Waker>>,
}

impl Time {
    pub fn now(&self) -> Duration {
        self.0.lock().now
    }

    pub async fn sleep(&self, length: Duration) {
        let until = self.now() + length;
        let poll = |context: &mut Context| {
            let mut timers = self.0.lock();
            if timers.now >= until {
                return Poll::Ready(());
            }
            timers.sleepers.entry(until).or_default().push(context.waker().clone());
            Poll::Pending
        };
        std::future::poll_fn(poll).await;
    }
}

struct Ready(AtomicBool);

impl Wake for Ready {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

struct Task {
    instance: usize,
    ready: Arc<Ready>,
    future: Pin<Box<dyn Future<Output = ()>>>,
}

pub struct Scheduler {
    time: Time,
    rng: StdRng,
    tasks: Vec<Task>,
    /// Until when the tasks of an instance do not run.
    frozen: BTreeMap<usize, Duration>,
}

impl Scheduler {
    pub fn new(time: Time, rng: StdRng) -> Self {
        Self { time, rng, tasks: Vec::new(), frozen: BTreeMap::new() }
    }

    pub fn spawn(&mut self, instance: usize, future: impl Future<Output = ()> + 'static) {
        self.tasks.push(Task { instance, ready: Arc::new(Ready(true.into())), future: Box::pin(future) });
    }

    /// Drops an instance's tasks, wherever they stand.
    pub fn kill(&mut self, instance: usize) {
        self.tasks.retain(|task| task.instance != instance);
        self.frozen.remove(&instance);
    }

    pub fn freeze(&mut self, instance: usize, length: Duration) {
        self.frozen.insert(instance, self.time.now() + length);
    }

    pub fn task_count(&self) -> usize {
        self.tasks.len()
    }

    /// Runs the ready tasks in a random order, and lets this much time pass.
    pub fn run_for(&mut self, length: Duration) {
        let end = self.time.now() + length;
        loop {
            while self.poll_one() {}
            let mut timers = self.time.0.lock();
            if timers.now == end {
                return;
            }
            let now = timers.sleepers.keys().take(1).chain(self.frozen.values()).copied().fold(end, Duration::min);
            timers.now = now;
            timers.sleepers.remove(&now).into_iter().flatten().for_each(Waker::wake);
            self.frozen.retain(|_, until| *until > now);
        }
    }

    /// Polls one of the ready tasks. Says whether there was one.
    fn poll_one(&mut self) -> bool {
        let can_run = |task: &Task| task.ready.0.load(Ordering::Relaxed) && !self.frozen.contains_key(&task.instance);
        let ready = Vec::from_iter((0..self.tasks.len()).filter(|position| can_run(&self.tasks[*position])));
        if ready.is_empty() {
            return false;
        }
        let position = ready[self.rng.random_range(0..ready.len())];
        let task = &mut self.tasks[position];
        task.ready.0.store(false, Ordering::Relaxed);
        if task.future.as_mut().poll(&mut Context::from_waker(&task.ready.clone().into())).is_ready() {
            self.tasks.remove(position);
        }
        true
    }
}
