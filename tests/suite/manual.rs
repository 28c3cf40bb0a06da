//! What the manual shows works: its commands, configurations, access rights and links.

use std::path::{Path, PathBuf};

use agnap::gateway::Gateway;
use agnap::server::Config;
use tokio::process::Command;

use crate::gateway::rig::{HeldPort, agnap, until};

fn pages() -> Vec<(PathBuf, String)> {
    let listed =
        ["docs", "spec"].iter().flat_map(|folder| std::fs::read_dir(folder).unwrap()).map(|file| file.unwrap().path());
    let paths = listed
        .filter(|path| path.extension().is_some_and(|ending| ending == "md"))
        .chain(["README.md", "SECURITY.md"].map(PathBuf::from));
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

/// Each fenced block: the text before it, its language, and its content.
fn blocks(page: &str) -> Vec<(&str, &str, &str)> {
    let parts: Vec<_> = page.split("```").collect();
    parts
        .as_chunks::<2>()
        .0
        .iter()
        .map(|pair| pair[1].split_once('\n').map(|(language, content)| (pair[0], language, content)).unwrap())
        .collect()
}

fn blocks_in(language: &str) -> Vec<(PathBuf, String)> {
    let of_page = |(path, page): (PathBuf, String)| {
        blocks(&page)
            .into_iter()
            .filter(|block| block.1 == language)
            .map(|block| (path.clone(), block.2.to_owned()))
            .collect::<Vec<_>>()
    };
    pages().into_iter().flat_map(of_page).collect()
}

#[tokio::test]
async fn getting_started_runs_as_written() {
    let (folder, port) = (tempfile::tempdir().unwrap(), HeldPort::new());
    let programs = Path::new(env!("CARGO_BIN_EXE_agnap")).parent().unwrap();
    let shell = |script: &str| {
        let mut command = Command::new("sh");
        command
            .args(["-ec", script])
            .current_dir(folder.path())
            .kill_on_drop(true)
            .stdout(std::process::Stdio::piped());
        command
            .env("PATH", format!("{}:/usr/bin:/bin", programs.display()))
            .env("AGNAP_LISTEN", port.address().to_string());
        command.env("AGNAP_SERVER", format!("http://localhost:{}", port.address().port()));
        command
    };
    let (mut servers, mut outputs) = (Vec::new(), Vec::new());
    for (before, language, content) in blocks(&std::fs::read_to_string("docs/getting-started.md").unwrap()) {
        if language != "sh" {
            let name = before.rsplit_once("Save this as `").unwrap().1.split('`').next().unwrap();
            std::fs::write(folder.path().join(name), content).unwrap();
        } else if content.starts_with("agnap serve") {
            servers.push(shell(&format!("exec {content}")).spawn().unwrap());
            until(async || tokio::net::TcpStream::connect(port.address()).await.is_ok()).await;
        } else {
            let output = shell(content).output().await.unwrap();
            assert!(output.status.success(), "{content}{output:?}");
            outputs.push(String::from_utf8(output.stdout).unwrap());
        }
    }
    let [_, within, beyond, ended] = &outputs[..] else { panic!("{outputs:?}") };
    assert!(
        within.lines().any(|line| line == "active") && beyond.contains("pending") && ended.ends_with("inactive\n"),
        "{outputs:?}"
    );
}

/// With `--help` after its options, a command is parsed and not run.
#[tokio::test]
async fn every_command_has_the_verbs_and_options_that_are_shown() {
    let mut checked = 0;
    for (page, script) in blocks_in("sh") {
        for line in script.replace("\\\n", " ").lines() {
            let words: Vec<_> =
                line.split(" #").next().unwrap().split_whitespace().skip_while(|word| word.contains('=')).collect();
            let Some((&"agnap", words)) = words.split_first() else { continue };
            let words: Vec<_> =
                words.iter().copied().take_while(|word| !["--", "|", ">", "&", "&&"].contains(word)).collect();
            // A quoted value may hold spaces, so it and all after it give way to one plain word.
            let quoted = words.iter().position(|word| word.contains(['\'', '"']));
            let arguments = [
                &words[..quoted.unwrap_or(words.len())],
                if quoted.is_some() { &["a=b", "--help"] } else { &["--help"] },
            ]
            .concat();
            let output = agnap(Path::new("."), &arguments).output().await.unwrap();
            assert!(output.status.success(), "{}: {line}\n{}", page.display(), String::from_utf8_lossy(&output.stderr));
            checked += 1;
        }
    }
    assert!(checked > 40, "{checked}");
}

/// A block may be part of a file, or list alternatives for one key.
#[test]
fn every_configuration_has_the_keys_and_values_that_are_shown() {
    const URL: &str = "public_url = 'http://localhost:4401'\n";
    const SERVER: &str =
        "\n[authorization_server]\ngrant_endpoint = 'http://localhost:4400/gnap'\nid = 'tools'\nkey = 'tools.jwk'\n";
    let folder = tempfile::tempdir().unwrap();
    let fits_gateway = |text: String| {
        let path = folder.path().join("gateway.toml");
        std::fs::write(&path, text).unwrap();
        // Past its own text, it stops at the first file that it names.
        Gateway::load(&path).err().is_none_or(|error| !error.to_string().contains("TOML parse error"))
    };
    let fits = |text: &str| {
        toml::from_str::<Config>(text).is_ok()
            || toml::from_str::<Config>(&format!("[[resource_server]]\nid = 'photos'\nkey = 'k'\nowners = []\n{text}"))
                .is_ok()
            || [text.to_owned(), format!("{URL}{text}"), format!("{URL}{text}{SERVER}")].into_iter().any(fits_gateway)
            || ["[[http]]\nbase_url = 'https://service.example'", "[[mcp]]\nname = 'tool'"]
                .iter()
                .any(|table| fits_gateway(format!("{URL}{SERVER}{table}\n{text}")))
    };
    let configurations = blocks_in("toml");
    let unfit: Vec<_> = configurations
        .iter()
        .filter(|(_, text)| !(fits(text) || text.lines().all(fits) || text.contains("[dependencies]")))
        .collect();
    assert!(unfit.is_empty() && configurations.len() > 15, "{unfit:#?}");
}

#[test]
fn every_access_right_is_valid() {
    let documents = blocks_in("json")
        .into_iter()
        .filter_map(|(page, text)| Some((page, serde_json::from_str::<serde_json::Value>(&text).ok()?)));
    let items = documents.flat_map(|(page, json)| {
        json.as_array().cloned().unwrap_or(vec![json]).into_iter().map(move |item| (page.clone(), item))
    });
    let items: Vec<_> = items.filter(|(_, item)| item["type"] == "agent_operation").collect();
    assert!(items.len() > 1);
    for (page, item) in items {
        agnap::authority::Right::from_json(&item).unwrap_or_else(|error| panic!("{}: {error}", page.display()));
    }
}

#[test]
fn every_link_leads_to_a_file_and_the_readme_lists_every_page() {
    let readme = std::fs::read_to_string("README.md").unwrap();
    for (path, page) in pages() {
        let prose: String = page.split("```").step_by(2).flat_map(|text| text.split('`').step_by(2)).collect();
        for target in prose
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split([')', '#']).next())
            .filter(|target| !target.contains("://"))
        {
            assert!(target.is_empty() || path.parent().unwrap().join(target).exists(), "{}: {target}", path.display());
        }
        assert!(!path.starts_with("docs") || readme.contains(&format!("({})", path.display())), "{}", path.display());
    }
}
