//! Asking an owner's front end questions, and applying each answer at most once.
//!
//! An answer's effect, its response and the mark that it was given are one transaction (spec/agui.md, B-6). A run's
//! answers share that transaction, so a run that fails changes nothing.

mod answer;
pub mod commands;
mod thread;

use std::sync::Arc;

use serde_json::{Number, Value};

use super::{ActingOwner, Service};
use crate::domain::{Error, GrantId, Interrupt, Question, Thread, Txn};
use answer::Answering;
use commands::{InterruptReply, Render, Resolution, ResumeInput};
use thread::ThreadTxn;

impl Service {
    /// Returns the owner's interrupt for each id. It is an error if one belongs to another thread.
    pub async fn interrupts(
        &self,
        acting: &ActingOwner,
        thread: &str,
        ids: &[&str],
    ) -> Result<Vec<Option<Arc<Interrupt>>>, Error> {
        let read = |txn: &mut Txn| {
            // All are read before any fails, so that the store fetches them together.
            let found = Vec::from_iter(ids.iter().map(|id| thread::find(txn, &acting.owner, thread, id)));
            found.into_iter().collect()
        };
        self.store.read(read).await
    }

    /// Applies a run's answers and then its unprompted `rating`, and spends its signature. Returns the questions that
    /// were answered, and the events of what that did.
    pub async fn answer_interrupts(
        &self,
        acting: &ActingOwner,
        grant: &GrantId,
        mut inputs: Vec<ResumeInput>,
        rating: Option<Option<Number>>,
        render: Render,
    ) -> Result<(Vec<Question>, Vec<Value>), Error> {
        for input in &mut inputs {
            if let Some(Resolution { reply: Ok(InterruptReply::Consent(reply)), .. }) = &mut input.resolution {
                self.expand_given_access(&mut reply.access).await?;
            }
        }
        let (id, may_decide) = (grant.clone(), !inputs.is_empty());
        let apply = move |txn: &mut Txn, owner: &_| {
            let mut run = Answering { on: ThreadTxn::begin(txn, owner, &id)?, render, events: Vec::new() };
            let answered = inputs.iter().filter_map(|input| run.answer(input).transpose());
            let answered = answered.collect::<Result<_, _>>()?;
            rating.iter().try_for_each(|valence| run.rate(valence, None))?;
            run.on.end().map(|_| (answered, run.events))
        };
        let done = self.write_as_owner(acting, apply).await?;
        if may_decide {
            self.announce_decision(grant);
        }
        Ok(done)
    }

    /// Brings a thread's open interrupts in step with the `applicable` questions, and returns them with the thread.
    /// It follows [`Self::answer_interrupts`], which has spent the signature and returned `answered`.
    pub async fn open_interrupts(
        &self,
        acting: &ActingOwner,
        grant: &GrantId,
        applicable: Vec<Question>,
        answered: Vec<Question>,
    ) -> Result<(Vec<Arc<Interrupt>>, Thread), Error> {
        let (owner, grant) = (acting.owner.clone(), grant.clone());
        let refresh = move |txn: &mut Txn| {
            let mut thread = ThreadTxn::begin(txn, &owner, &grant)?;
            Ok((thread.refresh(&applicable, &answered), thread.end()?))
        };
        self.store.write(refresh).await
    }
}
