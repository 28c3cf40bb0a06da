//! One thread within one transaction: posing its interrupts, and keeping the open ones current.

use std::sync::Arc;

use crate::domain::grant::decision::load_own;
use crate::domain::{Error, GrantChain, GrantId, Interrupt, OwnerRef, Question, Thread, Txn};

pub struct ThreadTxn<'a, 't> {
    pub txn: &'a mut Txn<'t>,
    pub owner: &'a OwnerRef,
    pub grant: &'a GrantId,
    pub thread: Thread,
    as_loaded: Thread,
    /// How many interrupts this transaction has posed.
    posed: usize,
}

/// Returns the owner's interrupt with this id, which must be in `thread`. Another owner's is as good as missing.
pub fn find(txn: &mut Txn, owner: &OwnerRef, thread: &str, id: &str) -> Result<Option<Arc<Interrupt>>, Error> {
    match txn.get::<Interrupt>(id).filter(|found| found.owner == owner.storage_key()) {
        Some(found) if *found.thread == *thread => Ok(txn.get_under_task_lock(id, &found.thread)),
        Some(_) => Err(Error::invalid(format!("interrupt `{id}` belongs to another thread"))),
        None => Ok(None),
    }
}

impl<'a, 't> ThreadTxn<'a, 't> {
    pub fn begin(txn: &'a mut Txn<'t>, owner: &'a OwnerRef, grant: &'a GrantId) -> Result<Self, Error> {
        load_own(txn, owner, grant)?;
        let thread = txn.get_for_update::<Thread>(grant).map(Arc::unwrap_or_clone).unwrap_or_default();
        Ok(Self { txn, owner, grant, as_loaded: thread.clone(), thread, posed: 0 })
    }

    /// Stores the thread if it has changed, and returns it.
    pub fn end(mut self) -> Result<Thread, Error> {
        if self.thread != self.as_loaded {
            self.thread.purge_at = self.chain()?.grant().expires_at().max(self.txn.now) + self.txn.settings.retention;
            self.txn.put(self.grant, self.thread.clone());
        }
        Ok(self.thread)
    }

    pub fn chain(&mut self) -> Result<GrantChain, Error> {
        load_own(self.txn, self.owner, self.grant)
    }

    /// Opens a new interrupt.
    pub fn pose(&mut self, question: Question) -> Arc<Interrupt> {
        self.posed += 1;
        let expires_at = question.expires_at(self.txn.now);
        let interrupt = Arc::new(Interrupt {
            id: self.txn.seed.text(&format!("interrupt {}", self.posed)),
            owner: self.owner.storage_key(),
            thread: self.grant.clone(),
            question,
            posed_at: self.txn.now,
            expires_at,
            purge_at: expires_at + self.txn.settings.retention,
            answered: None,
        });
        self.txn.put_new::<Interrupt>(&interrupt.id, interrupt.clone());
        self.thread.open.push(interrupt.id.clone());
        interrupt
    }

    /// Returns the interrupts that a run ends with. An open one keeps its id, so a reload asks the same again.
    ///
    /// A run that has just `answered` is asked nothing new, so that a client which cancels all comes to an end (B-2).
    pub fn refresh(&mut self, applicable: &[Question], answered: &[Question]) -> Vec<Arc<Interrupt>> {
        let is_rated = self.thread.rating.is_some();
        let applicable = || applicable.iter().filter(|question| !(is_rated && **question == Question::Rating {}));
        let unanswered = std::mem::take(&mut self.thread.open);
        let found = unanswered.iter().filter_map(|id| self.txn.get_under_task_lock(id, self.grant));
        let mut open: Vec<Arc<Interrupt>> = found.collect();
        open.retain(|one| self.txn.now < one.expires_at && applicable().any(|due| one.question.covers(due)));
        self.thread.open = open.iter().map(|interrupt| interrupt.id.clone()).collect();

        // An interrupt that lapsed without an answer must not pass for settled.
        if answered.is_empty() || open.len() < unanswered.len() {
            // Only a bad rating offers a suspension.
            for due in applicable().filter(|due| !matches!(due, Question::Suspension { .. })) {
                if !open.iter().map(|one| &one.question).chain(answered).any(|asked| asked.covers(due)) {
                    open.push(self.pose(due.clone()));
                }
            }
        }
        open
    }
}
