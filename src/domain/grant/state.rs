//! The states of a grant (RFC 9635 §1.5), and the transitions between them.

use crate::authority::Right;
use crate::domain::{Callback, Epoch, Error, Interaction, Node, RequestedTokens, Token, TokenSpec};
use crate::protocol::{DelegationPolicy, GrantState, OneOrMany, Timestamp};

/// A grant's state, which only the methods here can change. Each leaves it as it was if it fails.
#[derive(Clone, Debug, Default)]
pub struct Lifecycle(State);

#[derive(Clone, Debug, Default)]
pub enum State {
    /// Its first request is being evaluated. No grant is stored in this state.
    #[default]
    Processing,
    Pending(PendingRequest),
    Approved(Granted, Option<UndeliveredOutcome>),
    /// A modification waits, while what was approved stays live (RFC 9635 §5.3).
    Modifying(Granted, PendingRequest),
    /// It is over. What it held and asked for stays, for its owner to look at.
    Finalized(RecordedEnd, Option<Granted>, Option<PendingRequest>),
}

/// What an approved grant holds.
#[derive(Clone, Debug)]
pub struct Granted {
    pub approval: Approval,
    pub tokens: Vec<Token>,
}

#[derive(Clone, Debug)]
pub struct Approval {
    /// The approved rights, in the order of their numbers.
    pub nodes: Vec<Node>,
    /// The tokens that the client gets, each as the numbers of its nodes.
    pub specs: OneOrMany<TokenSpec<u32>>,
}

/// A first request or a modification that waits for its owner, or for the client to redeem the owner's decision.
#[derive(Clone, Debug)]
pub struct PendingRequest {
    pub tokens: RequestedTokens,
    /// The positions, among the requested rights, of those that only the owner could give when they were requested.
    pub new_items: Vec<usize>,
    pub expires_at: Timestamp,
    pub interaction: Option<Interaction>,
    pub decided: Option<AwaitingInteractRef>,
}

impl PendingRequest {
    pub fn finish(&self) -> Option<&Callback> {
        self.interaction.as_ref()?.finish.as_ref()
    }

    /// The finish method, if only the owner's browser can carry it out.
    pub fn callback(&self) -> Option<&Callback> {
        self.finish().filter(|finish| !finish.request.is_push())
    }

    /// Whether it asks only who the owner is.
    pub fn is_subject_only(&self) -> bool {
        self.tokens.as_slice().is_empty()
    }

    /// Whether it is approved only through the client's link or code.
    pub fn needs_link(&self) -> bool {
        self.callback().is_some() || self.is_subject_only()
    }

    /// The owner's approval, if it has yet to be redeemed.
    pub fn consent(&self) -> Option<&Consent> {
        self.decided.as_ref()?.consent.as_ref()
    }
}

/// A decision that has no effect until the client shows the `interact_ref` (RFC 9635 §2.5.2).
#[derive(Clone, Debug)]
pub struct AwaitingInteractRef {
    pub interact_ref_digest: String,
    /// `None` if the owner said no.
    pub consent: Option<Consent>,
}

/// What an owner approved.
#[derive(Clone, Debug)]
pub struct Consent {
    pub tokens: RequestedTokens,
    /// What the owner was shown as new, or wrote in answer to an ask.
    pub new_items: Vec<Right>,
    pub delegation: Option<DelegationPolicy>,
    pub epoch: Epoch,
    /// The latest end that the owner allows.
    pub until: Option<Timestamp>,
}

/// How a request ended while the client was away.
#[derive(Clone, Copy, Debug)]
pub struct UndeliveredOutcome {
    pub outcome: RequestOutcome,
    /// It was sent once, and is kept in case that answer was lost.
    pub sent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestOutcome {
    Approved,
    Denied,
    Unanswered,
}

#[derive(Clone, Copy, Debug)]
pub struct RecordedEnd {
    pub state: GrantState,
    pub at: Timestamp,
}

impl Lifecycle {
    /// The state that a stored grant was in. Only the store has a use for this.
    pub fn from_stored(state: State) -> Self {
        Self(state)
    }

    pub fn is_processing(&self) -> bool {
        matches!(self.0, State::Processing)
    }

    pub fn granted(&self) -> Option<&Granted> {
        match &self.0 {
            State::Approved(granted, _) | State::Modifying(granted, _) => Some(granted),
            State::Finalized(_, granted, _) => granted.as_ref(),
            State::Processing | State::Pending(_) => None,
        }
    }

    pub fn approval(&self) -> Option<&Approval> {
        self.granted().map(|granted| &granted.approval)
    }

    /// The first request or a modification, decided or not.
    pub fn request(&self) -> Option<&PendingRequest> {
        match &self.0 {
            State::Pending(request) | State::Modifying(_, request) => Some(request),
            State::Finalized(_, _, request) => request.as_ref(),
            State::Processing | State::Approved(..) => None,
        }
    }

    /// The request that waits for the owner.
    pub fn undecided(&self) -> Option<&PendingRequest> {
        self.request().filter(|request| request.decided.is_none() && self.end().is_none())
    }

    pub fn outcome(&self) -> Option<&UndeliveredOutcome> {
        if let State::Approved(_, outcome) = &self.0 { outcome.as_ref() } else { None }
    }

    pub fn end(&self) -> Option<&RecordedEnd> {
        if let State::Finalized(end, ..) = &self.0 { Some(end) } else { None }
    }

    /// The state that an owner is told of, as it was last written. `GrantChain::state` also weighs the time and all
    /// that the grant rests on.
    pub fn recorded(&self) -> GrantState {
        match &self.0 {
            State::Processing => GrantState::Pending,
            State::Pending(request) | State::Modifying(_, request) if request.decided.is_none() => GrantState::Pending,
            State::Pending(request) if request.consent().is_none() => GrantState::Denied,
            State::Pending(_) | State::Approved(..) | State::Modifying(..) => GrantState::Approved,
            State::Finalized(end, ..) => end.state,
        }
    }

    /// Makes this request the one that waits for the owner, in place of any other.
    pub fn await_owner(&mut self, request: PendingRequest) -> Result<(), Error> {
        self.transition("take a request", |state| match state {
            State::Processing | State::Pending(_) => Ok(State::Pending(request)),
            State::Approved(granted, _) | State::Modifying(granted, _) => Ok(State::Modifying(granted, request)),
            State::Finalized(..) => Err(state.into()),
        })
    }

    /// Holds the owner's decision back until the client redeems it.
    pub fn await_interact_ref(&mut self, decided: AwaitingInteractRef) -> Result<(), Error> {
        self.undecided_mut()?.decided = Some(decided);
        Ok(())
    }

    /// Approves this access in place of any other, and closes the request. `by_owner` leaves news for the client.
    pub fn approve(&mut self, approval: Approval, by_owner: bool) -> Result<(), Error> {
        let outcome = by_owner.then_some(UndeliveredOutcome { outcome: RequestOutcome::Approved, sent: false });
        self.transition("be approved", |state| match state {
            State::Processing | State::Pending(_) => Ok(State::Approved(Granted { approval, tokens: vec![] }, outcome)),
            State::Approved(old, _) | State::Modifying(old, _) => {
                Ok(State::Approved(Granted { approval, ..old }, outcome))
            }
            State::Finalized(..) => Err(state.into()),
        })
    }

    /// Denies the request. Denying a modification leaves what was approved before.
    pub fn deny(&mut self, at: Timestamp) -> Result<(), Error> {
        match self.0 {
            State::Pending(_) => self.finalize(GrantState::Denied, at),
            _ => self.drop_modification(RequestOutcome::Denied),
        }
    }

    /// Drops a modification, and keeps for the client why.
    pub fn drop_modification(&mut self, outcome: RequestOutcome) -> Result<(), Error> {
        self.transition("drop a modification", |state| match state {
            State::Modifying(granted, _) => {
                Ok(State::Approved(granted, Some(UndeliveredOutcome { outcome, sent: false })))
            }
            _ => Err(state.into()),
        })
    }

    /// Ends the grant for good.
    pub fn finalize(&mut self, state: GrantState, at: Timestamp) -> Result<(), Error> {
        if matches!(state, GrantState::Pending | GrantState::Approved) {
            return Err(Error::conflict(format!("a grant cannot end as {state}")));
        }
        let end = RecordedEnd { state, at };
        self.transition("end", |state| match state {
            State::Pending(request) => Ok(State::Finalized(end, None, Some(request))),
            State::Approved(granted, _) => Ok(State::Finalized(end, Some(granted), None)),
            State::Modifying(granted, request) => Ok(State::Finalized(end, Some(granted), Some(request))),
            State::Processing | State::Finalized(..) => Err(state.into()),
        })
    }

    /// Returns the outcome that the client is to be told, and notes that it was sent.
    pub fn send_outcome(&mut self) -> Option<RequestOutcome> {
        let State::Approved(_, Some(undelivered)) = &mut self.0 else { return None };
        undelivered.sent = true;
        Some(undelivered.outcome)
    }

    /// Forgets an outcome that was sent, now that the client has shown that it got that answer.
    pub fn acknowledge_outcome(&mut self) {
        if let State::Approved(_, outcome) = &mut self.0 {
            outcome.take_if(|outcome| outcome.sent);
        }
    }

    /// Changes what the undecided request counts as new.
    pub fn set_new_items(&mut self, new_items: Vec<usize>) -> Result<(), Error> {
        self.undecided_mut().map(|request| request.new_items = new_items)
    }

    /// Leaves the link with this digest as the one way to the undecided request (RFC 9635 §4.1).
    pub fn keep_only_link(&mut self, link_digest: String) -> Result<(), Error> {
        if let Some(interaction) = &mut self.undecided_mut()?.interaction {
            (interaction.link_digest, interaction.code_digest) = (Some(link_digest), None);
        }
        Ok(())
    }

    /// The issued tokens, which change without the state. A grant that was never approved can have none.
    pub fn tokens_mut(&mut self) -> Option<&mut Vec<Token>> {
        match &mut self.0 {
            State::Approved(granted, _) | State::Modifying(granted, _) | State::Finalized(_, Some(granted), _) => {
                Some(&mut granted.tokens)
            }
            _ => None,
        }
    }

    fn undecided_mut(&mut self) -> Result<&mut PendingRequest, Error> {
        let state = self.recorded();
        match &mut self.0 {
            State::Pending(request) | State::Modifying(_, request) if request.decided.is_none() => Ok(request),
            _ => Err(not_undecided(state)),
        }
    }

    /// `step` gives back a state that it does not apply to.
    fn transition(&mut self, act: &str, step: impl FnOnce(State) -> Result<State, Box<State>>) -> Result<(), Error> {
        let (state, applied) =
            step(std::mem::take(&mut self.0)).map_or_else(|same| (*same, false), |next| (next, true));
        self.0 = state;
        if applied {
            Ok(())
        } else {
            Err(Error::conflict(format!("the grant is {}, so it cannot {act}", self.recorded())))
        }
    }
}

pub fn not_undecided(state: GrantState) -> Error {
    Error::conflict(format!("the grant is {state}, and nothing waits for a decision"))
}
