//! Objects in a bundle that must exist before the API server can validate the bundle's other
//! objects.

use std::collections::HashSet;

use serde_json::Value;

use crate::api_error::ApiError;
use crate::job::ErrorCode;
use crate::kinds::ApiResource;
use crate::object::{
    CRD, GroupKind, Key, NAMESPACE, Object, ObjectRef, RESOURCE_QUOTA, is_built_in,
};

/// What an object waits for that cannot be validated before other releases are deployed.
pub const NEEDS: &str = "what its release needs";

#[derive(Clone, Default)]
pub struct BundleDependencies {
    present: HashSet<Key>,
    /// The objects that the plan writes, among the kinds of [`Self::is_prerequisite`].
    changing: HashSet<Key>,
    webhooks: HashSet<String>,
    /// Whether releases that it needs have yet to be deployed, and may bring whatever is missing.
    pub is_ahead_of_needs: bool,
}

impl BundleDependencies {
    pub fn of<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut dependencies = Self::default();
        for object in objects {
            dependencies.present.insert(ObjectRef::of(object).key());
            dependencies.webhooks.extend(
                object.items("webhooks").iter().map(|webhook| webhook.text("name").to_owned()),
            );
        }
        dependencies
    }

    /// Whether a change to this kind can change what the server accepts, so it is planned first.
    pub fn is_prerequisite(kind: GroupKind<'_>) -> bool {
        matches!(kind, NAMESPACE | CRD | RESOURCE_QUOTA)
    }

    pub fn will_change(&mut self, key: Key) {
        self.changing.insert(key);
    }

    /// Records that a Namespace or CRD has been written, so that it explains no further error.
    pub fn has_changed(&mut self, key: &Key) {
        self.changing.remove(key);
    }

    pub fn changes_definition_of(&self, api: &ApiResource) -> bool {
        self.changing.contains(&Key::new(CRD, "", &api.crd_name()))
    }

    /// What must be written first, if its absence is why the API server rejects `object`.
    pub fn missing_dependency(
        &self,
        object: &Value,
        api: &ApiResource,
        api_error: &ApiError,
    ) -> Option<String> {
        let is_of_custom_schema = !is_built_in(api.group_kind().0)
            && api_error.error_code() == ErrorCode::InvalidManifest;
        let lacks_something = api_error.is_not_found()
            || api_error.failed_webhook().is_some()
            || ["not found", "no PriorityClass"].iter().any(|it| api_error.message.contains(it));
        let may_come = self.is_ahead_of_needs && (lacks_something || is_of_custom_schema);
        self.missing_in_bundle(object, api, api_error)
            .or_else(|| may_come.then(|| NEEDS.to_owned()))
    }

    fn missing_in_bundle(
        &self,
        object: &Value,
        api: &ApiResource,
        api_error: &ApiError,
    ) -> Option<String> {
        let namespace = object.text("metadata.namespace");
        let brings = |kind: GroupKind<'_>, namespace: &str, name: &str| {
            self.present
                .contains(&Key::new(kind, namespace, name))
                .then(|| format!("{} {name}", kind.1))
        };
        let changes_namespace = self.changing.contains(&Key::new(NAMESPACE, "", namespace));
        let says = |phrase: &str| api_error.message.contains(phrase);

        if let Some(webhook) = api_error.failed_webhook() {
            let service = api_error.quoted_after("Post ").and_then(|url| {
                url.strip_prefix("https://")?.split_once(".svc")?.0.split_once('.')
            });
            let backend =
                service.and_then(|(name, namespace)| brings(("", "Service"), namespace, name));
            return backend.or_else(|| {
                self.webhooks
                    .contains(webhook)
                    .then(|| format!("the backend of the webhook {webhook}"))
            });
        }
        if changes_namespace
            && (api_error.quoted_after("namespaces ") == Some(namespace)
                || says("PodSecurity")
                || says("being terminated"))
        {
            return Some(format!("Namespace {namespace}"));
        }
        let schema = matches!(
            api_error.error_code(),
            ErrorCode::InvalidManifest | ErrorCode::Immutable | ErrorCode::NotFound
        );
        if schema && self.changes_definition_of(api) && !says("namespaces \"") {
            return Some(format!("CustomResourceDefinition {}", api.crd_name()));
        }
        if let Some(account) = api_error.quoted_after("serviceaccount ") {
            return brings(("", "ServiceAccount"), namespace, account);
        }
        if says("no PriorityClass with name") {
            return brings(
                ("scheduling.k8s.io", "PriorityClass"),
                "",
                object.text("spec.priorityClassName"),
            );
        }
        if let Some(class) = api_error.quoted_after("RuntimeClass ") {
            return brings(("node.k8s.io", "RuntimeClass"), "", class);
        }
        if let Some((quota, _)) = api_error
            .message
            .split_once("exceeded quota: ")
            .and_then(|(_, rest)| rest.split_once(','))
        {
            return self
                .changing
                .contains(&Key::new(RESOURCE_QUOTA, namespace, quota))
                .then(|| format!("ResourceQuota {quota}"));
        }
        // A binding to a role that is not there yet is a 404 that names the wrong kind.
        let role = object.get("roleRef").filter(|role| {
            api_error.is_not_found() && says(&format!("\"{}\" not found", role.text("name")))
        })?;
        let scope = if role.text("kind") == "Role" { namespace } else { "" };
        brings(("rbac.authorization.k8s.io", role.text("kind")), scope, role.text("name"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::yaml;

    fn missing(dependencies: &BundleDependencies, code: u16, message: &str) -> Option<String> {
        let pod = yaml("{apiVersion: v1, kind: Pod, metadata: {name: web, namespace: shop}}");
        let api_error = ApiError::new(code, json!({"message": message}).to_string().as_bytes());
        dependencies.missing_dependency(&pod, &ApiResource::pods(), &api_error)
    }

    #[test]
    fn a_missing_service_account_is_excused_only_if_the_bundle_has_it_in_that_namespace() {
        let with_account_in = |namespace: &str| {
            let account = yaml(&format!(
                "{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: web, namespace: {namespace}}}}}"
            ));
            missing(&BundleDependencies::of([&account]), 403, r#"serviceaccount "web" not found"#)
        };
        assert_eq!(with_account_in("shop").unwrap(), "ServiceAccount web");
        assert_eq!(with_account_in("blog"), None);
    }

    #[test]
    fn a_missing_namespace_is_excused_only_until_the_job_has_made_it() {
        let refusal = r#"namespaces "shop" not found"#;
        let namespace = Key::new(NAMESPACE, "", "shop");
        let mut dependencies = BundleDependencies::default();
        dependencies.will_change(namespace.clone());
        assert_eq!(missing(&dependencies, 404, refusal).unwrap(), "Namespace shop");
        dependencies.has_changed(&namespace);
        assert_eq!(missing(&dependencies, 404, refusal), None);
    }
}
