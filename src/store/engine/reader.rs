//! Look-ups. Those that arrive while a query runs share the next one.

use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use tokio::sync::{mpsc, oneshot};

use super::cache::{Cache, stamp_of};
use super::queue::Queue;
use crate::authority::limits::sharing_work;
use crate::domain::Txn;
use crate::domain::ids::Seed;
use crate::domain::txn::{AnyRecord, Decode, Key, Lock, RecordReader};
use crate::store::sql::Connection;
use crate::store::sql::rows::{self, Guess};
use crate::store::{Shared, StoreError};

const MAX_BATCH: usize = 256;

type Guesses = HashMap<Key, Guess>;

enum Message {
    Check(Check),
    Stop,
}

struct Check {
    guesses: Vec<(Key, Guess)>,
    /// The truth about the whole batch.
    reply: oneshot::Sender<Result<Arc<Guesses>, StoreError>>,
}

pub struct Reader(Queue<Message>);

/// What one question has read.
struct Notes<'a> {
    cache: &'a Cache,
    checked: Vec<Arc<Guesses>>,
    unchecked: Vec<(Key, Guess)>,
}

impl RecordReader for Notes<'_> {
    fn read(&mut self, key: Key, _: Option<Lock>, decode: Decode) -> Option<Arc<dyn AnyRecord>> {
        let stored = match self.checked.iter().find_map(|truth| truth.get(&key)) {
            Some(truth) => truth.stored.clone(),
            None => {
                let stored = self.cache.get(&key);
                self.unchecked.push((key, Guess { stored: stored.clone(), decode }));
                stored
            }
        };
        Some(stored?.record)
    }
}

impl Reader {
    pub fn spawn(shared: Arc<Shared>) -> Self {
        let (sender, receiver) = Queue::new();
        tokio::spawn(serve(shared, receiver));
        Self(sender)
    }

    pub async fn read<T>(&self, shared: &Shared, question: impl Fn(&mut Txn) -> T) -> Result<T, StoreError> {
        let mut notes = Notes { cache: &shared.cache, checked: Vec::new(), unchecked: Vec::new() };
        let now = shared.clock.now();
        loop {
            let answer = {
                let mut txn = Txn::new(&mut notes, &shared.settings, now, Seed::new([0; 32]));
                let answer = sharing_work(|| question(&mut txn));
                txn.unreadable().map_or(Ok(answer), |record| Err(record.into()))
            };
            if notes.unchecked.is_empty() {
                return answer;
            }
            let (reply, truth) = oneshot::channel();
            self.0.push(Message::Check(Check { guesses: notes.unchecked.clone(), reply }))?;
            let truth = truth.await.map_err(|_| StoreError::Stopped)??;
            let holds = |(key, guess): (Key, Guess)| {
                truth.get(&key).is_some_and(|truth| stamp_of(truth.stored.as_ref()) == stamp_of(guess.stored.as_ref()))
            };
            if notes.unchecked.drain(..).all(holds) {
                return answer;
            }
            notes.checked.push(truth);
        }
    }

    pub async fn stop(&self) {
        self.0.finish_with(Message::Stop).await;
    }

    pub fn waiting(&self) -> usize {
        self.0.waiting()
    }
}

async fn serve(shared: Arc<Shared>, mut queue: mpsc::Receiver<Message>) {
    let (mut connection, mut messages) = (None, Vec::new());
    while queue.recv_many(&mut messages, MAX_BATCH).await > 0 {
        // Nothing queues behind a SQLite statement, so the requests that are ready to run get their turn first.
        if connection.as_ref().is_some_and(Connection::is_sqlite) {
            tokio::task::yield_now().await;
            messages.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(MAX_BATCH - messages.len()));
        }
        let mut batch = Vec::with_capacity(messages.len());
        for message in messages.drain(..) {
            match message {
                Message::Check(check) => batch.push(check),
                Message::Stop => return,
            }
        }
        let truth = check(&shared, &mut connection, &batch).await;
        for one in batch {
            let _ = one.reply.send(truth.clone());
        }
    }
}

async fn check(shared: &Shared, kept: &mut Option<Connection>, batch: &[Check]) -> Result<Arc<Guesses>, StoreError> {
    let mut guesses = Guesses::with_capacity(batch.len() * 2);
    for (key, guess) in batch.iter().flat_map(|check| &check.guesses) {
        if !guesses.contains_key(key) {
            guesses.insert(key.clone(), guess.clone());
        }
    }
    // A kept connection may have died while idle, so its failure earns one more try.
    if let Some(mut connection) = kept.take().filter(Connection::is_trusted)
        && rows::correct(&mut connection, &shared.cache, &mut guesses).await.is_ok()
    {
        *kept = Some(connection);
        return Ok(Arc::new(guesses));
    }
    let mut connection = shared.database.connect().await?;
    rows::correct(&mut connection, &shared.cache, &mut guesses).await?;
    *kept = Some(connection);
    Ok(Arc::new(guesses))
}
