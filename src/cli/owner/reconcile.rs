//! `agnap owner reconcile`: the calls whose outcome is unknown.

use anyhow::{Result, bail};

use crate::cli::options::wire_name;
use crate::cli::terminal::{Format, table};
use crate::client::Owner;
use crate::protocol::{Outcome, Reconcile, ReservationState};

#[derive(clap::Args)]
pub struct Command {
    /// The call's reservation id
    #[arg(requires = "outcome", allow_hyphen_values = true)]
    reservation: Option<String>,
    /// `used` if the call took effect; `released` if it did not, which gives its allowance back
    #[arg(value_parser = wire_name::<Outcome>(&["used", "released"]))]
    outcome: Option<Outcome>,
    /// Which resource server's call, if two chose the same id
    #[arg(long, value_name = "ID", requires = "reservation")]
    resource_server: Option<String>,
}

impl Command {
    pub async fn run(self, owner: &Owner, format: Format) -> Result<()> {
        let Some((id, outcome)) = self.reservation.zip(self.outcome) else {
            return list_unknown_outcomes(owner, format).await;
        };
        let settled = owner.reconcile(&id, &Reconcile { outcome, resource_server: self.resource_server }).await?;
        match (outcome, settled.state) {
            (Outcome::Used, ReservationState::Used) | (Outcome::Released, ReservationState::Released) => {
                format.print(&settled, [format!("Call {id} is {}.", settled.state)])
            }
            (_, state) => bail!("call {id} stays {state}; `agnap owner reconcile` lists the calls that can be changed"),
        }
    }
}

async fn list_unknown_outcomes(owner: &Owner, format: Format) -> Result<()> {
    let mut all = owner.unknown_outcomes(None).await?;
    while let Some(after) = all.next {
        let page = owner.unknown_outcomes(Some(&after)).await?;
        all.reservations.extend(page.reservations);
        all.next = page.next;
    }
    if all.reservations.is_empty() {
        return format.print(&all, ["No call has an unknown outcome."]);
    }
    let calls = all.reservations.iter().cloned();
    let rows = calls.map(|it| [it.id, it.reserved_at, it.resource_server, it.grant, it.operation, it.preview]);
    format.print(&all, table(["RESERVATION", "RESERVED", "SERVER", "GRANT", "OPERATION", "ARGUMENTS"], rows))
}
