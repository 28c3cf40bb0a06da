//! `agnap owner timeline`: a task's log, a line for each entry.

use std::time::Duration;

use anyhow::Result;

use crate::cli::terminal::{self, Format};
use crate::client::Owner;
use crate::protocol::TimelineQuery;
use crate::protocol::audit::Entry;

const FOLLOW_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Command {
    /// The id of any grant in the task
    id: String,
    /// Start after the entry with this number [default: show the latest]
    #[arg(long, value_name = "N")]
    after: Option<u64>,
    /// The most entries to show at a time, up to 2000
    #[arg(long, default_value = "100")]
    limit: usize,
    /// Go on showing entries as they come
    #[arg(long)]
    follow: bool,
}

fn line(Entry { seq, at, grant, event, detail, .. }: &Entry) -> String {
    let event = format!("{event:?}").to_lowercase();
    let more = [&detail.operation, &detail.reason, &detail.preview].into_iter().flatten();
    more.fold(format!("{seq}  {at}  {grant}  {event}: {}", detail.what), |line, more| format!("{line}  {more}"))
}

impl Command {
    pub async fn run(self, owner: &Owner, format: Format) -> Result<()> {
        let mut query = TimelineQuery { after: self.after, before: None, limit: Some(self.limit) };
        loop {
            let timeline = owner.timeline(&self.id, &query).await?;
            if !self.follow {
                return format.print(&timeline, timeline.entries.iter().map(line));
            }
            for entry in &timeline.entries {
                if format.json { terminal::json(entry)? } else { terminal::line(line(entry))? }
            }
            match timeline.entries.last() {
                Some(last) => query.after = Some(last.seq),
                None => tokio::time::sleep(FOLLOW_INTERVAL).await,
            }
        }
    }
}
