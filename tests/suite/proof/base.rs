//! The value of each kind of component (RFC 9421 §2).

use super::*;

fn value(message: &Message, component: &str) -> Result<String, ProofError> {
    let base = message.clone().with("signature-input", format!("s=({component})")).request().signature_base("s")?;
    Ok(base.lines().next().unwrap().strip_prefix(&format!("{component}: ")).unwrap().to_owned())
}

#[test]
fn derived_components() {
    let cases = [
        ("https://AS.Example:443/a%2Fb?q=%7e", "\"@authority\"", "as.example"),
        ("http://as.example:443/", "\"@authority\"", "as.example:443"),
        ("http://[::1]:4400/", "\"@authority\"", "[::1]:4400"),
        ("HTTPS://as.example/", "\"@scheme\"", "https"),
        ("https://as.example/a%2Fb/../c?q", "\"@path\"", "/a%2Fb/../c"),
        ("https://as.example", "\"@path\"", "/"),
        ("https://as.example/?q=%7e&r", "\"@query\"", "?q=%7e&r"),
        ("https://as.example/", "\"@query\"", "?"),
        ("https://as.example/a?b=c", "\"@request-target\"", "/a?b=c"),
        ("https://as.example/?a=x+y%0a~*&b=", "\"@query-param\";name=\"a\"", "x%20y%0A%7E*"),
        ("https://as.example/?a=x&b=", "\"@query-param\";name=\"b\"", ""),
        ("https://as.example/?%c3%a7+=1", "\"@query-param\";name=\"%C3%A7%20\"", "1"),
    ];
    for (uri, component, expected) in cases {
        assert_eq!(value(&Message::empty(uri), component).unwrap(), expected, "{component} of {uri}");
    }
}

#[test]
fn header_components() {
    let message = Message::empty(URI)
        .with("priority", " u=1,   i ")
        .with("priority", "x=(a   b);p")
        .with("name", "é")
        .with("none", "");
    let cases = [
        ("\"priority\"", "u=1,   i, x=(a   b);p"),
        ("\"priority\";sf", "u=1, i, x=(a b);p"),
        ("\"priority\";key=\"i\"", "?1"),
        ("\"priority\";key=\"x\";sf", "(a b);p"),
        ("\"priority\";bs", ":dT0xLCAgIGk=:, :eD0oYSAgIGIpO3A=:"),
        ("\"name\";bs", ":w6k=:"),
        ("\"none\"", ""),
    ];
    for (component, expected) in cases {
        assert_eq!(value(&message, component).unwrap(), expected, "{component}");
    }
}

#[test]
fn components_without_one_clear_value_are_refused() {
    let message = Message::empty("https://as.example/?a=1&a=2").with("priority", "u=1").with("name", "é");
    let cases = [
        ("\"@method\" \"@method\"", "twice"),
        ("\"priority\";sf;key=\"u\" \"priority\";key=\"u\";sf", "twice"),
        ("\"@status\"", "not a component of a request"),
        ("\"@signature-params\"", "not a component of a request"),
        ("\"@query-param\"", "needs a name"),
        ("\"@query-param\";name=\"a\"", "occurs twice"),
        ("\"@query-param\";name=\"b\"", "not in the query"),
        ("\"Priority\"", "lower case"),
        ("\"absent\"", "not among the headers"),
        ("\"not a name\"", "not among the headers"),
        ("\"name\"", "not ASCII"),
        ("\"name\";sf", "not a structured field"),
        ("\"priority\";key=\"i\"", "not in that header"),
        ("\"priority\";tr", "trailer"),
        ("\"priority\";req", "has a parameter"),
        ("\"priority\";sf;bs", "has a parameter"),
        ("\"priority\";bs;key=\"u\"", "has a parameter"),
        ("\"priority\";sf=?0", "has a parameter"),
        ("\"@method\";bs", "has a parameter"),
    ];
    for (component, cause) in cases {
        let error = value(&message, component).unwrap_err();
        assert!(
            matches!(error, ProofError::InvalidComponent { reason, .. } if reason.contains(cause)),
            "{component}: {error}"
        );
    }
}
