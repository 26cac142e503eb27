//! What rendering a chart has found out about one of its objects. It is stored with the object.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::object::{FieldPath, json};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rendered {
    /// Whether the object is a CRD from a `crds/` folder, which several releases may install.
    pub is_shared: bool,
    /// Text in it that comes from a Secret.
    pub secrets: Vec<String>,
    /// The values of a Secret that are the chart's defaults or ordinary words.
    pub public: Vec<String>,
    /// Fields that the chart computes from a Secret which it has looked up. No diff shows them.
    pub hidden: Vec<FieldPath>,
    /// The volatile fields whose true values are not known, since the caller may not read Secrets.
    pub uncompared: Vec<FieldPath>,
    pub held: Vec<HeldValue>,
    /// Set together with `held`: a digest of each ConfigMap and Secret outside the chart that the
    /// chart looked up.
    pub looked_up: BTreeMap<String, String>,
    /// Whether its volatile fields have the values that were deployed, so that a rollback can restore them.
    pub is_exact: bool,
    #[serde(skip_serializing_if = "Recipes::is_empty")]
    pub recipes: Recipes,
}

/// How generated values were made: a digest of each, with a digest of what the chart asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recipes(BTreeMap<String, BTreeSet<String>>);

/// A field of a pod template that keeps its live value until the pods have a real reason to
/// restart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldValue {
    pub path: FieldPath,
    /// What the chart rendered there. `None` if that is different every time.
    pub in_place_of: Option<String>,
}

impl Rendered {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Recipes {
    /// What the recipe of a computed value starts with.
    pub(crate) const COMPUTED: &str = "computed-";

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn extend(&mut self, other: &Self) {
        for (value, recipes) in &other.0 {
            self.0.entry(value.clone()).or_default().extend(recipes.iter().cloned());
        }
    }

    pub(crate) fn note(&mut self, value: &str, recipe: &str) {
        self.0.entry(json::fingerprint(&value)).or_default().insert(recipe.to_owned());
    }

    /// Short values can be equal by chance, so one may have several.
    pub(crate) fn of(&self, value: &str) -> impl Iterator<Item = &String> {
        self.0.get(&json::fingerprint(&value)).into_iter().flatten()
    }

    pub(crate) fn knows(&self, value: &str) -> bool {
        self.of(value).next().is_some()
    }

    /// Whether the value is known to have been made in another way. A drawn value that the chart quotes
    /// or escapes counts as computed only if that happens to change it, so each sort is compared apart.
    pub(crate) fn has_other(&self, value: &str, recipe: &str) -> bool {
        let known = Vec::from_iter(self.of(value).filter(|it| Self::are_of_one_sort(it, recipe)));
        !known.is_empty() && known.iter().all(|known| *known != recipe)
    }

    pub(crate) fn are_of_one_sort(one: &str, other: &str) -> bool {
        one.starts_with(Self::COMPUTED) == other.starts_with(Self::COMPUTED)
    }

    pub(crate) fn has_used(&self, recipe: &str) -> bool {
        self.0.values().any(|recipes| recipes.contains(recipe))
    }
}
