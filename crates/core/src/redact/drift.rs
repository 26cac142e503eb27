//! Masks what a status shows, all of which comes from the cluster.

use serde_json::Value;

use super::{MASK, Redactor, Side, texts_at, values_with};
use crate::job::Memos;
use crate::manifest::Rendered;

impl Redactor {
    /// `live` are the release's objects in the cluster. `written` are the objects as it wrote them,
    /// each with what rendering recorded about it.
    pub fn of_release(live: &[&Value], written: &[(&Value, &Rendered)], memos: &Memos) -> Self {
        let objects =
            Vec::from_iter(written.iter().map(|(object, _)| *object).chain(live.iter().copied()));
        let public = written.iter().flat_map(|(_, rendered)| rendered.public.clone()).collect();
        // Hidden fields are masked by value too, since someone may have copied one to another path.
        let hidden =
            written.iter().flat_map(|(object, rendered)| texts_at(object, &rendered.hidden));
        let hidden = Vec::from_iter(hidden);
        let secrets = written.iter().flat_map(|(_, rendered)| &rendered.secrets);
        let secrets = secrets.chain(memos.values().flat_map(|memo| &memo.secrets));
        Self {
            bundled: values_with(&objects, secrets.chain(&hidden), &public),
            public,
            ..Self::default()
        }
    }

    /// A field of an object other than a Secret, as a diff would show it.
    pub fn mask_field(&self, mut value: Value, is_hidden: bool) -> Value {
        if is_hidden {
            return MASK.into();
        }
        self.mask_values(&mut value, &Value::Null, Side::Before);
        value
    }
}
