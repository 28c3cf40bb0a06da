//! A browser without JavaScript: a cookie, and forms.

use http::Method;

use super::wire::Reply;
use super::world::{PASSWORD, World};

pub struct FormBrowser<'a> {
    world: &'a World,
    pub cookie: Option<String>,
    /// The lasting cookie that a sign-in leaves.
    pub known_as: Option<String>,
}

#[derive(Clone, Debug)]
pub struct WebPage {
    pub url: String,
    pub reply: Reply,
}

fn attribute<'a>(tag: &'a str, name: &str) -> Option<&'a str> {
    tag.split_once(&format!(" {name}=\""))?.1.split('"').next()
}

impl WebPage {
    /// The action and the hidden fields of the first form that holds `marker`.
    #[track_caller]
    pub fn form(&self, marker: &str) -> (String, Vec<(String, String)>) {
        let mut forms = self.reply.text.split("<form").skip(1).filter_map(|rest| rest.split("</form>").next());
        let form = forms
            .find(|form| form.contains(marker))
            .unwrap_or_else(|| panic!("no form with {marker}: {}", self.reply.text));
        let hidden = (form.split('<').filter_map(|tag| tag.split('>').next()))
            .filter(|tag| attribute(tag, "type") == Some("hidden"))
            .map(|tag| (attribute(tag, "name").unwrap().to_owned(), attribute(tag, "value").unwrap_or("").to_owned()));
        let action = url::Url::parse(&self.url).unwrap().join(attribute(form, "action").unwrap()).unwrap();
        (action.into(), hidden.collect())
    }
}

impl<'a> FormBrowser<'a> {
    pub fn new(world: &'a World) -> Self {
        Self { world, cookie: None, known_as: None }
    }

    pub async fn signed_in(world: &'a World, name: &str) -> Self {
        let mut browser = Self::new(world);
        let page = browser.open("/sign-in").await;
        let page = browser.submit(&page, &[("username", name), ("password", PASSWORD)]).await;
        assert!(page.url.ends_with("/owner"), "{page:?}");
        browser
    }

    /// One request, with no redirect followed.
    pub async fn fetch(&mut self, target: &str, form: Option<&[(String, String)]>) -> WebPage {
        let mut draft = self.world.draft(if form.is_some() { Method::POST } else { Method::GET }, target);
        if let Some(form) = form {
            let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
            draft = draft.bytes(body).header("content-type", "application/x-www-form-urlencoded");
        }
        let cookies: Vec<_> = [&self.cookie, &self.known_as].into_iter().flatten().cloned().collect();
        if !cookies.is_empty() {
            draft = draft.header("cookie", &cookies.join("; "));
        }
        let reply = draft.send().await;
        for set in reply.headers.get_all("set-cookie") {
            let cookie = set.to_str().unwrap().split(';').next().unwrap().to_owned();
            let slot = if cookie.contains("agnap-browser=") { &mut self.known_as } else { &mut self.cookie };
            *slot = Some(cookie);
        }
        WebPage { url: draft.url, reply }
    }

    /// Follows redirects within the server, and stops at one that leaves it.
    async fn follow(&mut self, mut page: WebPage) -> WebPage {
        while let Some(next) = page.reply.header("location").filter(|next| next.starts_with(&self.world.url)) {
            page = self.fetch(next, None).await;
        }
        page
    }

    pub async fn open(&mut self, target: &str) -> WebPage {
        let page = self.fetch(target, None).await;
        self.follow(page).await
    }

    /// Fills in and sends the form that has the first of these fields.
    pub async fn submit(&mut self, page: &WebPage, fields: &[(&str, &str)]) -> WebPage {
        let (action, mut form) = page.form(&format!("name=\"{}\"", fields[0].0));
        form.retain(|(name, _)| fields.iter().all(|(given, _)| given != name));
        form.extend(fields.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())));
        let page = self.fetch(&action, Some(&form)).await;
        self.follow(page).await
    }
}
