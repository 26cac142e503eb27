//! What rendering a chart has found out about one of its objects. It is stored with the object.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::object::FieldPath;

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
}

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
