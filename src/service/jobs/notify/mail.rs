//! A notification as a plain-text e-mail, handed to an SMTP server.

use std::error::Error;
use std::time::Duration;

use lettre::message::Mailbox;
use lettre::message::header::{ContentType, HeaderName, HeaderValue};
use lettre::{AsyncSmtpTransport, AsyncTransport, Tokio1Executor};

use super::message::Message;

/// How long the whole conversation may take, so that it ends within its lease.
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Mailer {
    pub from: Mailbox,
    pub transport: AsyncSmtpTransport<Tokio1Executor>,
}

impl Mailer {
    pub(super) async fn send(&self, to: &str, message: &Message) -> Result<(), Box<dyn Error + Send + Sync>> {
        let Message { id, headline, details, link, .. } = message;
        let mail = lettre::Message::builder()
            .from(self.from.clone())
            .to(Mailbox::new(None, to.parse()?))
            .subject(headline)
            .message_id(Some(format!("<{id}@{}>", self.from.email.domain())))
            // RFC 3834 §5: no out-of-office reply.
            .raw_header(HeaderValue::new(HeaderName::new_from_ascii_str("Auto-Submitted"), "auto-generated".into()))
            .header(ContentType::TEXT_PLAIN)
            .body(format!("{details}\n\nSign in to see what is asked, and to decide:\n{link}\n"))?;
        tokio::time::timeout(TIMEOUT, self.transport.send(mail)).await??;
        Ok(())
    }
}
