//! The `[status]` table.

use std::time::Duration;

use landfall_core::duration::GoDuration;
use landfall_core::plan::drift::Managers;
use serde::Deserialize;
use toml::Spanned;

use super::{Mistake, Webhooks};
use crate::webhook::Receiver;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StatusSettings {
    interval: Option<Spanned<GoDuration>>,
    callbacks: Vec<Spanned<String>>,
    manual_managers: Vec<String>,
    ignored_managers: Vec<String>,
}

impl StatusSettings {
    /// `None` if releases are checked only when someone asks.
    pub fn interval(&self) -> Option<Duration> {
        self.interval.as_ref().map(|interval| interval.get_ref().duration())
    }

    pub fn callbacks(&self) -> impl Iterator<Item = &String> {
        std::collections::BTreeSet::from_iter(self.callbacks.iter().map(Spanned::get_ref))
            .into_iter()
    }

    pub fn managers(&self) -> Managers {
        Managers { manual: self.manual_managers.clone(), ignored: self.ignored_managers.clone() }
    }

    pub(super) fn check(&self, webhooks: &Webhooks) -> Result<(), Mistake> {
        if let Some(interval) = &self.interval
            && interval.get_ref().duration() < Duration::from_secs(1)
        {
            return Err(Mistake::at(
                interval.span().start,
                "`status.interval` must be at least 1s",
            ));
        }
        for name in &self.callbacks {
            let mistake = match webhooks.receivers.get(name.get_ref()) {
                None => "is not configured; add its `[callbacks]` table",
                Some(Receiver::Status(_)) => {
                    "is a commit status; name one of the format json or slack"
                }
                Some(_) if self.interval.is_none() => {
                    "would never be called; set `status.interval`"
                }
                Some(_) => continue,
            };
            return Err(Mistake::at(
                name.span().start,
                format!("status: the callback `{}` {mistake}", name.get_ref()),
            ));
        }
        Ok(())
    }
}
