//! Lists, trees and timelines, a page at a time.

use std::collections::HashSet;

use super::*;
use crate::support::on_both;

/// The text after each `start`, up to the next quotation mark.
fn each_after<'a>(html: &'a str, start: &str) -> Vec<&'a str> {
    html.split(start).skip(1).filter_map(|rest| rest.split('"').next()).collect()
}

/// What follows `start` on this page and on those behind the link with the id `next`.
async fn paged(browser: &mut FormBrowser<'_>, route: &str, start: &str, next: &str) -> Vec<String> {
    let (mut page, mut found) = (browser.open(route).await, Vec::new());
    loop {
        found.extend(each_after(&page.reply.text, start).into_iter().map(str::to_owned));
        let Some(href) = each_after(&page.reply.text, &format!("id=\"{next}\" href=\"")).pop() else { return found };
        let url = url::Url::parse(&page.url).unwrap().join(&href.replace("&amp;", "&")).unwrap();
        page = browser.open(url.as_str()).await;
    }
}

on_both! {
    async fn paging_shows_each_grant_and_each_call_once(database) {
        let world = world(database, &World::rule(&listing(None))).await;
        let (root, over) = (world.bot_grant(&listing(None)).await, world.bot_grant(&listing(None)).await);
        world.revoke(over.id()).await;
        let mut children = HashSet::new();
        for number in 0..55 {
            let helper = root.delegate(&world, &listing(None)).await;
            let call = world.reserve(helper.token(), "issues.list", if number % 2 == 0 { docs() } else { json!({}) }).await;
            world.settle(&call, "used").await;
            children.insert(helper.id().to_owned());
        }
        let (mut browser, task) = (FormBrowser::signed_in(&world, "alice").await, format!("/owner/grants/{}", root.id()));
        let tree = paged(&mut browser, &task, "id=\"open-", "older-agents").await;
        assert_eq!((tree.len(), tree.into_iter().collect::<HashSet<_>>()), (55, children));
        for (query, count) in [("", 2), ("state=approved", 1), ("kind=all", 57), ("kind=all&state=approved", 56)] {
            assert_eq!(paged(&mut browser, &format!("/owner/grants?{query}"), "id=\"row-", "older").await.len(), count);
        }
        assert_eq!(paged(&mut browser, &task, ">Allowed<", "earlier").await.len(), 28);
        assert_eq!(paged(&mut browser, &format!("{task}?blocked=true"), ">Blocked<", "earlier").await.len(), 27);

        let timeline = async |query: &str| get(&world, &format!("/grants/{}/timeline?{query}", root.id())).await;
        let numbers = |timeline: Value| json!(timeline["entries"].as_array().unwrap().iter().map(|it| &it["seq"]).collect::<Vec<_>>());
        let length = timeline("").await["length"].as_u64().unwrap();
        assert_eq!(numbers(timeline("limit=1").await), json!([length]));
        assert_eq!(numbers(timeline("after=3&limit=2").await), json!([4, 5]));
        assert_eq!(numbers(timeline("before=3").await), json!([1, 2]));
        assert_eq!(numbers(timeline(&format!("after={}", u64::MAX)).await), json!([]));

        let download = browser.open(&format!("{task}/audit")).await.reply;
        assert!(download.header("content-disposition").unwrap().starts_with("attachment"));
        assert_eq!(download.text.lines().count() as u64, length + 1);
    }
}
