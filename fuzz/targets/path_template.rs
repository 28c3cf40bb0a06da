//! A template, then a line break and a value for its arguments. No value changes the host or leaves the path.

#![no_main]

use url::Url;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some((template, value)) = text.split_once('\n') else { return };
    let Some(path) = agnap::gateway::expand_path(template, value) else { return };
    let url = Url::parse(&format!("https://service.example/base{path}")).expect("an expansion is a URL");
    assert_eq!((url.host_str(), url.query(), url.fragment()), (Some("service.example"), None, None));
    // An operator's own `%2e` is theirs to answer for.
    assert!(template.contains('%') || url.path() == format!("/base{path}"));
});
