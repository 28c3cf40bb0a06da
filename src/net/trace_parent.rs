//! The `traceparent` header (W3C Trace Context §3.2).

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display("00-{trace:032x}-{span:016x}-{:02x}", u8::from(*sampled))]
pub struct TraceParent {
    pub trace: u128,
    pub span: u64,
    pub sampled: bool,
}

impl TraceParent {
    /// Parses the header. One that is not valid starts a new trace, so it is no error.
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split('-');
        let mut hex = |digits: usize| {
            let is_hex = |field: &&str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
            u128::from_str_radix(fields.next().filter(|field| field.len() == digits).filter(is_hex)?, 16).ok()
        };
        let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
        // A later version may add fields.
        let is_valid = version != 0xff && trace != 0 && span != 0 && (version > 0 || fields.next().is_none());
        is_valid.then_some(Self { trace, span: span as u64, sampled: flags & 1 == 1 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_header_is_read() {
        let good = "00-0af7651916cd43dd8448eb211c80319c-00ad6b7169203331-01";
        assert_eq!(TraceParent::parse(good).map(|parent| parent.to_string()).as_deref(), Some(good));
        assert!(TraceParent::parse(&format!("01{}-more", &good[2..])).is_some());
        let no_span = good.replace("00ad6b7169203331", "0000000000000000");
        for bad in [format!("{good}-more"), good.to_uppercase(), format!("ff{}", &good[2..]), no_span, String::new()] {
            assert_eq!(TraceParent::parse(&bad), None, "{bad}");
        }
    }
}
