//! People sign in to the web page with an OIDC provider, which here is a real Gitea.

use crate::browser::{Browser, ENTER};
use crate::callers::{ALL, caller};
use crate::harness::gitea::{Gitea, PASSWORD, USER};
use crate::harness::process::{Folder, free_port};
use crate::world::*;

fn configuration(issuer: &str, client: &str, more: &str) -> String {
    format!(
        "[sign_in]\nissuer = '{issuer}'\nclient_id = '{client}'\nscopes = ['profile', 'email', 'groups']\n{more}\n\
         [callers.shop-team]\n{ALL}\noidc = {{ issuer = '{issuer}', audience = '{client}', claims = {{ groups = 'shop' }} }}\n"
    )
}

#[tokio::test]
async fn a_person_signs_in_as_the_caller_that_their_groups_fit() {
    let (gitea, files) = (Gitea::start().await, Folder::new());
    let application = json!({"name": "landfall", "confidential_client": true, "redirect_uris": ["http://127.0.0.1/"]});
    let application = gitea.api(Method::POST, "/user/applications/oauth2", application).await;
    let issuer = Answer::of(gitea.request(Method::GET, "/.well-known/openid-configuration"))
        .await
        .json["issuer"]
        .clone();
    let secret = files.write("secret", "to come");
    let mut w = World::configured(&configuration(
        text(&issuer),
        text(&application["client_id"]),
        &format!("client_secret_file = '{}'", secret.display()),
    ))
    .await;
    // Gitea makes a new secret with each change, and only now is the page's address known.
    let path = format!("/user/applications/oauth2/{}", application["id"]);
    let application = gitea
        .api(Method::PATCH, &path, application.with("redirect_uris", [format!("{}/", w.url)]))
        .await;
    files.write("secret", text(&application["client_secret"]));
    w.server.restart().await;

    let browser = Browser::at(&w, "/freezes").await;
    browser.click("#providers button", "Sign in with").await;
    browser.fill("#user_name", USER).await;
    browser.fill("#password", &format!("{PASSWORD}{ENTER}")).await;
    browser.click("#authorize-app", "").await;
    browser.shows("main", "fit no caller").await;

    gitea.api(Method::POST, "/orgs", json!({"username": "shop"})).await;
    browser.click("#providers button", "Sign in with").await;
    browser.shows("#caller", &format!("{USER}@example.test")).await;
    assert_eq!(browser.run("return location.search + location.hash", json!([])).await, "#/freezes");
    let token = browser.session_token().await;
    assert_eq!(
        w.with_token(&token).deploy("", config_map("a", "low")).await["created_by"],
        "shop-team"
    );
    let log = w.server.process.log();
    assert!(
        log.contains(r#""audit":"sign_in""#)
            && !log.contains(&token)
            && !log.contains(text(&application["client_secret"]))
    );

    let made_up = json!({"code": "a", "code_verifier": "b", "redirect_uri": format!("{}/", w.url), "nonce": "c"});
    Answer::of(w.request(Method::POST, "/v1/sign-in").json(&made_up)).await.is_problem(
        401,
        "unauthenticated",
        "has refused the sign-in",
    );
}

#[tokio::test]
async fn a_token_still_works_while_the_provider_is_down_and_a_foreign_code_is_not_used() {
    let issuer = format!("http://127.0.0.1:{}", free_port());
    let w =
        World::configured(&(configuration(&issuer, "landfall", "") + &caller("admin", ALL))).await;
    let browser = Browser::at(&w, "/jobs").await;
    browser.shows("#providers", "cannot be reached").await;
    browser.run("location.search = '?code=theirs&state=theirs'", json!([])).await;
    browser.shows("main", "not started in this tab").await;
    browser.sign_in("admin").await;
    assert!(!w.server.process.log().contains(r#""method":"POST""#));
}
