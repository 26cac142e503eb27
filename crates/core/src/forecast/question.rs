//! What a forecast may ask of a cluster or a registry, and what it is told.

use std::collections::HashMap;

use serde_json::Value;

use crate::api_error::ApiError;
use crate::object::uses::ConfigKind;
use crate::object::{self, Collection, Key, Object};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Question {
    Object(Key),
    Objects {
        collection: Collection,
        /// A label selector, or empty for all.
        labels: String,
        extent: Extent,
    },
    /// What admission makes of this Pod.
    Admission(Value),
    /// Whether the registry has this image.
    Image(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Extent {
    All,
    /// The first few, which is enough to find that one of them will do.
    Some,
    /// Only their names, for "did you mean".
    Names,
}

#[derive(Clone, Debug)]
pub enum Answer {
    /// The objects that exist, or the Pod as it was admitted. It is empty for an image that exists, or
    /// whose registry is no source.
    Found(Vec<Value>),
    /// Admission has refused the Pod.
    Refused(ApiError),
    /// The image's repository has only these tags.
    OtherTags(Vec<String>),
    /// There is no answer, for this reason.
    Withheld(String),
}

pub type Answers = HashMap<Question, Answer>;

/// An object without what no rule reads: the values of a ConfigMap or Secret, and its managers.
pub fn essence(mut object: Value) -> Value {
    object::remove(&mut object, "metadata", "managedFields");
    object::remove(&mut object, "metadata.annotations", object::LAST_APPLIED);
    if ConfigKind::of(object.group_kind()).is_some() {
        for map in ["data", "binaryData"] {
            let values = object.get_mut(map).and_then(Value::as_object_mut).into_iter().flatten();
            values.for_each(|(_, value)| *value = Value::Null);
        }
    }
    object
}
