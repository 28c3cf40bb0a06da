//! `agnap demo`.

use crate::gateway::rig::agnap;

#[tokio::test]
async fn every_step_comes_out_as_narrated_and_nothing_is_left_behind() {
    let folder = tempfile::tempdir().unwrap();
    let output = agnap(folder.path(), &["demo", "--unattended"]).env("TMPDIR", folder.path()).output().await.unwrap();
    let (said, remarks) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert!(output.status.success() && remarks.is_empty(), "{said}{remarks}");

    let mut rest = said.as_str();
    for words in [
        "approved",
        "allowed",
        "insufficient_access",
        "Post a comment",
        "acme login",
        "ceiling_reached",
        "invalid_token",
        "[redacted]",
    ] {
        rest = rest.split_once(words).unwrap_or_else(|| panic!("no {words:?} in its place: {said}")).1;
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
