//! OCI registries: charts, Flux artifacts, and the tags of images.

mod credential_helper;
mod repository;
mod sign_in;

use landfall_core::matching::http_url;
use reqwest::Url;

use super::download::Downloader;
use super::error::Error;

pub(super) use repository::RegistryRepository;
pub use sign_in::RegistryLogin;

pub struct Registry {
    /// Its path is the prefix of every repository's name.
    pub url: Url,
    pub login: Option<RegistryLogin>,
    /// Another server that may be given the login.
    pub token_service: Option<Url>,
}

impl Registry {
    /// Reads `HOST/PATH`, with `oci://`, `https://` or `http://` in front or without.
    pub fn parse_url(text: &str) -> Option<Url> {
        let text = text.strip_prefix("oci://").unwrap_or(text).trim_end_matches('/');
        let mut url = if text.contains("://") {
            http_url(text)
        } else {
            http_url(&format!("https://{text}"))
        }?;
        if matches!(url.host_str(), Some("docker.io" | "index.docker.io")) {
            url.set_host(Some("registry-1.docker.io")).ok()?;
        }
        Some(url)
    }

    /// The repository of an image's name, with what a runtime would add: Docker Hub, and `library/`.
    pub(super) fn url_of_image(name: &str) -> Option<Url> {
        let (host, path) = match name.split_once('/') {
            Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
            _ => ("docker.io", name),
        };
        let is_official = ["docker.io", "index.docker.io"].contains(&host) && !path.contains('/');
        Self::parse_url(&format!("{host}/{}{path}", if is_official { "library/" } else { "" }))
    }

    /// The rest of `url`, if it is inside this source.
    pub(super) fn path_of(&self, url: &Url) -> Option<String> {
        let rest = url
            .path()
            .strip_prefix(self.url.path().trim_end_matches('/'))
            .filter(|_| url.authority() == self.url.authority())?;
        rest.strip_prefix('/').or_else(|| rest.is_empty().then_some(rest)).map(str::to_owned)
    }

    pub(super) async fn repository<'a>(
        &self,
        downloader: &'a Downloader,
        path: &str,
    ) -> Result<RegistryRepository<'a>, Error> {
        let name = format!("{}/{path}", self.url.path().trim_matches('/'));
        let name = name.trim_matches('/');
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
        if !name.chars().all(is_plain)
            || name.split('/').any(|part| ["", ".", ".."].contains(&part))
        {
            return Err(Error::Fetch("this is not the name of a repository in a registry".into()));
        }
        let sign_in = sign_in::SignIn {
            downloader,
            registry: &self.url,
            login: self.login.as_ref(),
            token_service: self.token_service.as_ref(),
        };
        Ok(RegistryRepository {
            downloader,
            login: sign_in.to_pull(name).await?,
            name: name.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_where_a_runtime_would_pull_it() {
        for (name, expected) in [
            ("nginx", "https://registry-1.docker.io/library/nginx"),
            ("docker.io/nginx", "https://registry-1.docker.io/library/nginx"),
            ("shop/web", "https://registry-1.docker.io/shop/web"),
            ("localhost/web", "https://localhost/web"),
            ("example.test:5000/shop/web", "https://example.test:5000/shop/web"),
        ] {
            assert_eq!(Registry::url_of_image(name).unwrap().as_str(), expected);
        }
    }
}
