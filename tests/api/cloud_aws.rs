//! EKS, ECR and KMS, against moto.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::http::{HeaderMap, Uri};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::chart::{secret_value, settings};
use crate::cloud::*;
use crate::harness::moto::{ACCOUNT, Moto, REGION};
use crate::harness::tools::{run, source_folder};
use crate::real_hosts::{pairs, push};
use crate::sops::{Key, assert_hidden};
use crate::stub::Stub;
use crate::world::*;

/// Makes two keys and the roles, and prints the keys and a session of the pod's role.
const ACCOUNT_SETUP: &str = r#"
import boto3, json, sys
iam, kms, sts = (boto3.client(name) for name in ("iam", "kms", "sts"))
def policy(**statement):
    return json.dumps({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **statement}]})
roles = {}
for name, actions in json.loads(sys.argv[1]).items():
    trust = policy(Action="sts:AssumeRole", Principal={"AWS": "*"})
    roles[name] = iam.create_role(RoleName=name, AssumeRolePolicyDocument=trust)["Role"]["Arn"]
    iam.put_role_policy(RoleName=name, PolicyName=name, PolicyDocument=policy(Action=actions, Resource="*"))
session = sts.assume_role(RoleArn=roles["pod"], RoleSessionName="pod")["Credentials"]
session.update(Token=session.pop("SessionToken"), Expiration=session["Expiration"].isoformat())
keys = [kms.create_key()["KeyMetadata"]["Arn"] for _ in range(2)]
print(json.dumps({"session": session, "keys": keys}))
"#;

/// Prints the signature that AWS's own library gives a GET.
const SIGNATURE: &str = r#"
import json, sys
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
given = json.loads(sys.argv[1])
request = AWSRequest("GET", given["url"], headers=given["headers"])
request.context["timestamp"] = given["date"]
auth = SigV4Auth(Credentials("", given["secret"]), "sts", given["region"])
print(json.dumps(auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request)))
"#;

/// Sends a form to STS as a session, and prints the answer.
const POST: &str = r#"
import json, os, sys, urllib.request
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
form, session = json.loads(sys.argv[1])
headers = {"content-type": "application/x-www-form-urlencoded"}
request = AWSRequest("POST", os.environ["AWS_ENDPOINT_URL"] + "/", data=form.encode(), headers=headers)
credentials = Credentials(session["AccessKeyId"], session["SecretAccessKey"], session["Token"])
SigV4Auth(credentials, "sts", os.environ["AWS_DEFAULT_REGION"]).add_auth(request)
answer = urllib.request.urlopen(urllib.request.Request(request.url, request.data, dict(request.headers)))
print(json.dumps(answer.read().decode()))
"#;

fn role(name: &str) -> String {
    format!("arn:aws:iam::{ACCOUNT}:role/{name}")
}

fn element<'a>(xml: &'a str, name: &str) -> &'a str {
    xml.split_once(&format!("<{name}>")).unwrap().1.split_once('<').unwrap().0
}

/// The URL in a token for EKS.
fn url_in(token: &str) -> String {
    String::from_utf8(URL_SAFE_NO_PAD.decode(token.strip_prefix("k8s-aws-v1.").unwrap()).unwrap())
        .unwrap()
}

fn parameter(url: &str, name: &str) -> String {
    pairs(url.split_once('?').unwrap().1).remove(name).unwrap()
}

#[tokio::test]
async fn eks_gets_a_signed_token_that_never_outlives_its_role() {
    let (mut w, moto, sessions) = (World::new().await, Moto::start().await, Tokens::default());
    // moto takes any token, so what it is sent and what it answers are noted here.
    let exchanges = Arc::new(Mutex::new(Vec::new()));
    let (noted, issued, upstream) = (Arc::clone(&exchanges), sessions.clone(), moto.url.clone());
    let exchange = async move |form: String| {
        let request = reqwest::Client::new()
            .post(upstream)
            .header("content-type", "application/x-www-form-urlencoded")
            .body(format!("{form}&DurationSeconds={}", SHORT_LIFE.as_secs()));
        let answer = Answer::of(request).await.is(200).text;
        issued.note(element(&answer, "SessionToken"), "aws", SHORT_LIFE);
        noted.lock().unwrap().push((pairs(&form), answer.clone()));
        answer
    };
    let sts = Stub::with(Router::new().route("/", post(exchange))).await;
    let urls = Arc::new(Mutex::new(BTreeSet::new()));
    let (seen, valid) = (Arc::clone(&urls), sessions.clone());
    w.proxy.sign_in(&w.cluster.token, move |token| {
        seen.lock().unwrap().insert(url_in(token));
        valid.holds(&parameter(&url_in(token), "X-Amz-Security-Token"), "aws")
    });
    let arn = format!("arn:aws:eks:{REGION}:{ACCOUNT}:cluster/prod");
    let config = cluster_table(&w, &format!("identity = 'aws'\neks_arn = '{arn}'"));
    let variables = [
        ("AWS_ROLE_ARN", &*role("pod")),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", &mounted(&w, "token", "first-of-the-pod\n")),
        ("AWS_ENDPOINT_URL_STS", &sts.url),
    ];
    run_in_pod(&mut w, &config, &variables).await;

    let job = w.deploy("", config_map("a", "low")).await;
    mounted(&w, "token", "second-of-the-pod");
    sessions.assert_renewed_in_time(&w, "", &config_map("a", "low").to_string()).await;
    until("a token of the second session", async || {
        w.deploy("", config_map("a", "low")).await;
        let session = |url: &String| parameter(url, "X-Amz-Security-Token");
        let used = BTreeSet::from_iter(urls.lock().unwrap().iter().map(session));
        (used.len() > 1).then_some(())
    })
    .await;
    sessions.assert_hidden(&w, &job).await;

    let (exchanges, urls) = (exchanges.lock().unwrap(), urls.lock().unwrap());
    for ((form, _), token) in exchanges.iter().zip(["first-of-the-pod", "second-of-the-pod"]) {
        assert_eq!([&form["RoleArn"], &form["WebIdentityToken"]], [&role("pod"), token]);
    }
    for url in urls.iter() {
        let start = format!("https://sts.{REGION}.amazonaws.com/?Action=GetCallerIdentity&");
        assert!(url.starts_with(&start), "{url}");
        assert_eq!(parameter(url, "X-Amz-SignedHeaders"), "host;x-k8s-aws-id");
        let key_id = parameter(url, "X-Amz-Credential");
        let is_its = |answer: &&String| key_id.starts_with(element(answer, "AccessKeyId"));
        let session = exchanges.iter().map(|(_, answer)| answer).find(is_its).unwrap();
        let signature = parameter(url, "X-Amz-Signature");
        let signed = json!({
            "url": url.replace(&format!("&X-Amz-Signature={signature}"), ""),
            "headers": {"x-k8s-aws-id": "prod"},
            "date": parameter(url, "X-Amz-Date"),
            "secret": element(session, "SecretAccessKey"),
            "region": REGION,
        });
        assert_eq!(moto.python(SIGNATURE, &signed), signature);
    }
}

/// An account whose pod has EKS Pod Identity.
#[derive(Clone)]
struct Account {
    moto: Arc<Moto>,
    keys: [String; 2],
    session: Value,
}

impl Account {
    /// `roles` has the actions that each role is allowed.
    async fn with(roles: Value) -> Self {
        let moto = Arc::new(Moto::start().await);
        let made = moto.python(ACCOUNT_SETUP, &roles);
        let keys = [0, 1].map(|index| text(&made["keys"][index]).to_owned());
        Self { moto, keys, session: made["session"].clone() }
    }

    /// From here on, moto checks signatures and policies.
    async fn run(&self, w: &mut World, config: &str) {
        let session = self.session.clone();
        let credentials = async move |headers: HeaderMap| match authorization(&headers) {
            "of-the-pod" => Ok(Json(session)),
            _ => refusal(400, json!({"message": "the token is not valid"})),
        };
        let agent = Stub::with(Router::new().route("/v1/credentials", get(credentials))).await;
        let sts = Stub::with(Router::new().route("/", get(relay)).with_state(self.clone())).await;
        let variables = [
            ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*format!("{}/v1/credentials", agent.url)),
            ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", &mounted(w, "token", "of-the-pod")),
            ("AWS_ENDPOINT_URL", &self.moto.url),
            ("AWS_ENDPOINT_URL_STS", &sts.url),
            ("AWS_REGION", REGION),
        ];
        self.moto.enforce().await;
        run_in_pod(w, config, &variables).await;
    }

    fn encrypt(&self, w: &World, name: &str, plain: &str, arguments: &[&str]) -> String {
        let mut sops = self.moto.command(&source_folder().join("sops"));
        run(sops.arg("encrypt").args(arguments).arg(w.files.write(name, plain))).unwrap()
    }

    async fn assert_hidden(&self, w: &World, job: &Job) {
        let secrets = ["SecretAccessKey", "Token"].map(|name| text(&self.session[name]));
        assert_hidden(w, job, &secrets).await;
    }
}

/// moto gets the signature of a GET wrong if its query has an ARN, even for AWS's own library. So
/// that library checks it here, and sends the query on as a POST.
async fn relay(State(account): State<Account>, uri: Uri, headers: HeaderMap) -> String {
    let part = |name: &str| authorization(&headers).split_once(name).unwrap().1.split(',').next();
    let header = |name: &str| headers[name].to_str().unwrap();
    let signed = part("SignedHeaders=").unwrap().split(';').map(|name| (name, header(name)));
    let request = json!({
        "url": format!("http://{}{uri}", header("host")),
        "headers": Value::from_iter(signed),
        "date": header("x-amz-date"),
        "secret": account.session["SecretAccessKey"],
        "region": REGION,
    });
    assert_eq!(account.moto.python(SIGNATURE, &request).as_str(), part("Signature="));
    text(&account.moto.python(POST, &json!([uri.query(), account.session]))).to_owned()
}

#[tokio::test]
async fn ecr_is_pulled_from_as_the_role_of_its_source() {
    let roles = json!({"pod": ["sts:AssumeRole"], "puller": ["ecr:GetAuthorizationToken"]});
    let (mut w, account, ecr) =
        (World::new().await, Account::with(roles).await, Stub::start().await);
    ecr.answer("/v2/", 401, &[("www-authenticate", r#"Basic realm="ecr""#)], "");
    push(&ecr, "1.0.0", "1.0.0");
    let source = format!("oci = '{}/charts'\nidentity = 'aws'", ecr.url);
    let config =
        format!("[sources.own]\n{source}\n[sources.ecr]\n{source}\nrole = '{}'", role("puller"));
    account.run(&mut w, &config).await;

    let job = w.deploy("source=ecr/web&ref=1.0.0", "").await;
    let password = format!("{ACCOUNT}-auth-token");
    assert_eq!(ecr.logins(), [None, Some(basic("AWS", &password)), Some(basic("AWS", &password))]);
    assert_hidden(&w, &job, &[&password]).await;
    let job = w.run("source=own/web&ref=1.0.0", "").await.failed("fetch_failed", "not authorized");
    account.assert_hidden(&w, &job).await;
}

#[tokio::test]
async fn kms_decrypts_only_with_the_key_that_is_bound_to_the_namespace() {
    let roles = json!({"pod": ["kms:Decrypt", "sts:AssumeRole"], "idle": ["s3:GetObject"]});
    let (mut w, account, age) = (World::new().await, Account::with(roles).await, Key::new());
    let [own, foreign] = &account.keys;
    let plain = settings("Secret", "db", &format!("password: {PASSWORD}"));
    let encrypt = |keys: &str, more: &[&str]| {
        let arguments = [&["--kms", keys, "--encrypted-regex", "^stringData$"], more].concat();
        account.encrypt(&w, "db.yaml", &plain, &arguments)
    };
    let file = encrypt(own, &["--encryption-context", "team:shop"]);
    let (of_both, of_other) = (encrypt(&format!("{foreign},{own}"), &[]), encrypt(foreign, &[]));
    let dotenv = account.encrypt(&w, "db.env", &format!("PASSWORD={PASSWORD}\n"), &["--kms", own]);
    let table = |name: &str, key: &str, namespace: &str| {
        format!(
            "[sops.{name}]\nidentity = 'aws'\nkms_keys = ['{key}']\nnamespaces = ['{namespace}']\n"
        )
    };
    let config = [
        age.table("age", "NS"),
        table("other", foreign, "other"),
        table("shop", own, "NS"),
        table("idle", own, "kube-public") + &format!("role = '{}'", role("idle")),
    ];
    account.run(&mut w, &config.concat()).await;

    let job = assert_decrypted_only_here(&w, &file).await;
    account.assert_hidden(&w, &job).await;
    w.deploy("release=app", verbatim(&of_both)).await;
    w.deploy("release=app", verbatim(&age.encrypt("db.yaml", "^stringData$", &plain))).await;
    let kustomization =
        "secretGenerator: [{name: env, envs: [db.env], options: {disableNameSuffixHash: true}}]";
    w.deploy("", tar(&[("kustomization.yaml", kustomization), ("db.env", &dotenv)])).await;
    assert_eq!(secret_value(&w.live("secret/env").await, "PASSWORD"), PASSWORD);

    // The role that a file names is not assumed: this one could not decrypt.
    let with_role = file.replace("aws_profile: \"\"", &format!("role: {}", role("idle")));
    assert_ne!(with_role, file);
    w.deploy("release=app", verbatim(&with_role)).await;
    w.run("", verbatim(&of_other))
        .await
        .failed("invalid_manifest", "has no key for it that serves");
    w.run("", verbatim(&of_other.replace(foreign, own)))
        .await
        .failed("render_failed", "with another key");
    w.run("", verbatim(&file.replace("team: shop", "team: other")))
        .await
        .failed("render_failed", "Invalid");
    w.run("", verbatim(&file.replace("name: db", "name: a")))
        .await
        .failed("invalid_manifest", "changed");
    w.run("namespace=kube-public", verbatim(&file)).await.failed("render_failed", "not authorized");
}
