use jiff::Timestamp;
use serde_json::json;

use super::*;
use crate::effect::{Effect, EffectKinds};
use crate::job::{Declared, Destination, Origin};
use crate::object::ObjectRef;

/// A deploy of the release `prod/shop/web` that changes one ConfigMap.
struct Scene {
    job: Job,
    plan: Vec<Row>,
    facts: Facts,
}

fn job_in(cluster: &str) -> Job {
    let destination = Destination {
        cluster: cluster.into(),
        server: String::new(),
        default_namespace: "shop".into(),
    };
    let options = serde_json::from_value(json!({"release": "web"})).unwrap();
    Job::new(options, &destination, "ci", Timestamp::UNIX_EPOCH)
}

fn id(name: &str) -> JobId {
    name.to_owned().into()
}

impl Scene {
    fn new() -> Self {
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "shop", "name": "a"}});
        let mut resource = Resource::new(ObjectRef::of(&object), None);
        resource.change = Some(Change::Update);
        let plan = vec![Row { resource, checkpoint: Default::default() }];
        Self { job: job_in("prod"), plan, facts: Facts::default() }
    }

    /// Each word changes the scene.
    fn with(mut self, word: &str) -> Self {
        let Self { job, plan, facts } = &mut self;
        match word {
            "asks" => job.options.approval = Some(true),
            "must-ask" => facts.approval.is_for_every_plan = true,
            "asks-for-any" => job.options.approval_for = Some(vec!["any".into()]),
            "asks-for-rights" => job.options.approval_for = Some(vec!["rights".into()]),
            "guarded" => facts.approval.kinds = EffectKinds::parse(&["downtime"]).unwrap(),
            "restart" | "downtime" => {
                let effect =
                    Effect::new(word.parse().unwrap(), &plan[0].resource.object, "…".into());
                job.effects.get_or_insert_default().push(effect);
            }
            "approved" | "approved-by-another" => {
                let approval = json!({"expires_at": job.created_at, "approved_at": job.created_at, "needs_another": word != "approved"});
                job.approval = serde_json::from_value(approval).unwrap();
            }
            "automatic" => job.set_role(Role::AutomaticRollback(id("failed"))),
            "rollback" => job.action = crate::options::Action::Rollback,
            "expiry" => job.set_role(Role::Expiry(job.created_at)),
            "expired" => facts.is_expired = true,
            "child" => {
                job.set_role(Role::Child(id("parent")));
                facts.turn = Some(Turn { proof: Some(id("first")), ..Turn::default() });
            }
            "started" => facts.turn.as_mut().unwrap().may_write = true,
            "first" => facts.turn.as_mut().unwrap().proof = None,
            "unasked" => {
                job.declared = Some(Box::new(Declared { is_unasked: true, ..Declared::default() }));
            }
            "new" => plan[0].resource.change = Some(Change::Create),
            "retry" => job.retry_of = Some(id("earlier")),
            "overtaken" => {
                facts.newer_revision = crate::history::revisions("a b").into_iter().next()
            }
            "from-current" => {
                job.options.from = Some("current".into());
                job.origin = Some(Origin { from: Some(id("then")), ..Origin::default() });
                facts.current = Some(id("then"));
            }
            "moved" => facts.current = Some(id("now")),
            "frozen" | "frozen-elsewhere" => {
                let namespace = if word == "frozen" { "sh*" } else { "blog" };
                let freeze = json!({"id": word, "namespaces": [namespace], "from": job.created_at, "reason": "the sale", "created_by": "ops", "created_at": job.created_at});
                facts.freezes.push(serde_json::from_value(freeze).unwrap());
            }
            "overrides" => job.overridden_freezes.push("frozen".into()),
            "unchanged" => plan[0].resource.change = Some(Change::Unchanged),
            "supersedes" => facts.has_older_jobs = true,
            "required" => {
                let images = ["web:2".to_owned()].into();
                facts.requirement =
                    Some(Requirement { cluster: "staging".into(), images, proofs: Vec::new() });
            }
            "proof" | "proof-of-other-image" | "proof-without-hooks" => {
                let image = if word == "proof-of-other-image" { "web:1" } else { "web:2" };
                let mut proof = Proof { job: job_in("staging"), images: [image.to_owned()].into() };
                proof.job.options.hooks = (word == "proof-without-hooks").then_some(false);
                facts.requirement.as_mut().unwrap().proofs.push(proof);
            }
            other => panic!("{other}"),
        }
        self
    }

    fn of(words: &str) -> Self {
        words.split_whitespace().fold(Self::new(), Self::with)
    }

    fn decide(&self) -> Decision<'_> {
        decide(&self.job, &self.plan, &self.facts)
    }
}

#[test]
fn the_first_rule_that_objects_has_the_say() {
    for (scene, expected) in [
        ("", "write"),
        ("asks", "ForApproval(Anyone)"),
        ("must-ask", "ForApproval(Anyone)"),
        ("must-ask approved", "write"),
        ("must-ask automatic", "write"),
        ("must-ask expiry expired", "write"),
        ("asks expiry expired", "ForApproval(Anyone)"),
        ("asks-for-any", "write"),
        ("asks-for-any restart", "ForApproval(Anyone)"),
        ("asks-for-any restart approved", "write"),
        ("asks-for-rights restart downtime", "write"),
        ("guarded restart", "write"),
        ("guarded restart downtime", "ForApproval(Another)"),
        ("guarded downtime asks", "ForApproval(Another)"),
        ("guarded downtime approved", "ForApproval(Another)"),
        ("guarded downtime approved-by-another", "write"),
        ("guarded downtime rollback", "ForApproval(Another)"),
        ("guarded downtime automatic", "write"),
        ("guarded downtime expiry expired", "ForApproval(Another)"),
        ("guarded downtime child", "ForParent"),
        ("guarded downtime child started", "failed stale_plan"),
        ("guarded downtime child started approved", "failed stale_plan"),
        ("guarded downtime child started approved-by-another", "write"),
        ("asks-for-any restart child started", "failed stale_plan"),
        ("expiry", "cancelled superseded"),
        ("unasked", "failed conflict"),
        ("unasked new", "write"),
        ("child", "ForParent"),
        ("child must-ask started", "write"),
        ("child overtaken", "ForParent"),
        ("child started overtaken", "cancelled superseded"),
        ("retry overtaken", "write"),
        ("child started from-current", "write"),
        ("child started from-current moved", "failed stale_plan"),
        ("from-current moved", "write"),
        ("frozen", "frozen by frozen"),
        ("frozen-elsewhere", "write"),
        ("frozen unchanged", "write"),
        ("frozen rollback", "write"),
        ("frozen overrides", "write"),
        ("frozen asks", "ForApproval(Anyone)"),
        ("frozen asks approved", "frozen by frozen"),
        ("supersedes", "ForOlderJobs"),
        ("supersedes asks", "ForApproval(Anyone)"),
        ("supersedes frozen", "frozen by frozen"),
        ("required", "failed not_verified"),
        ("required asks", "failed not_verified"),
        ("required proof", "write"),
        ("required proof-of-other-image", "failed not_verified"),
        ("required proof-without-hooks", "failed not_verified"),
        ("required proof-of-other-image proof", "write"),
        ("required child", "ForParent"),
        ("required child first", "failed not_verified"),
        ("required child started", "failed not_verified"),
        ("required child started proof", "write"),
    ] {
        let verdict = match Scene::of(scene).decide().verdict {
            Verdict::Write => "write".to_owned(),
            Verdict::Wait(wait) => format!("{wait:?}"),
            Verdict::Refuse(Stopped::Failed(why)) => format!("failed {}", why.code),
            Verdict::Refuse(Stopped::Cancelled(why)) => format!("cancelled {}", why.code),
            Verdict::Frozen(id, _) => format!("frozen by {id}"),
        };
        assert_eq!(verdict, expected, "{scene}");
    }
}

#[test]
fn a_job_is_warned_of_what_it_would_overwrite_or_write_through() {
    for (scene, expected) in [
        ("retry", None),
        ("retry overtaken", Some("revision 2 is newer than job earlier")),
        ("retry overtaken child", Some("revision 2 is newer than job earlier")),
        ("retry overtaken child started", None),
        ("frozen asks", Some("what it would write is")),
        ("frozen overrides", Some("override_freeze")),
        ("frozen", None),
    ] {
        let warnings = Scene::of(scene).decide().warnings;
        assert_eq!(warnings.len(), expected.iter().count(), "{scene}");
        assert!(expected.is_none_or(|words| warnings[0].starts_with(words)), "{warnings:?}");
    }
}

#[test]
fn only_what_has_happened_is_recorded() {
    assert_eq!(Scene::of("required proof asks").decide().verified_in, Some("staging"));
    assert_eq!(Scene::of("required child").decide().verified_in, None);
    assert_eq!(Scene::of("frozen overrides").decide().overridden.len(), 1);
    assert_eq!(Scene::of("frozen overrides asks").decide().overridden.len(), 0);
}
