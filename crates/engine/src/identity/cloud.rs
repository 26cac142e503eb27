//! The `identity` and `role` of a cluster, a source or a SOPS key.

use serde::Deserialize;

use super::aws::parse_arn;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cloud {
    Aws,
    Gcp,
    Azure,
}

pub struct CloudIdentity {
    pub(super) cloud: Cloud,
    pub(super) role: Option<String>,
}

impl CloudIdentity {
    pub fn of(cloud: Option<Cloud>, role: Option<&str>) -> Result<Option<Self>, &'static str> {
        match (cloud, role) {
            (None, Some(_)) => Err("`role` goes with `identity`"),
            (Some(Cloud::Aws), Some(role)) if !is_iam_role(role) => {
                Err("`role` must be a role's ARN, such as arn:aws:iam::111122223333:role/deployer")
            }
            (Some(Cloud::Gcp), Some(role)) if !is_service_account(role) => Err(
                "`role` must be a service account, such as deployer@shop.iam.gserviceaccount.com",
            ),
            (Some(Cloud::Azure), Some(role)) if !is_client_id(role) => {
                Err("`role` must be the client id of a managed identity or an application")
            }
            _ => Ok(cloud.map(|cloud| Self { cloud, role: role.map(str::to_owned) })),
        }
    }
}

fn is_iam_role(text: &str) -> bool {
    parse_arn(text, "iam").is_some_and(|(_, resource)| resource.starts_with("role/"))
}

fn is_service_account(text: &str) -> bool {
    text.contains('@') && text.chars().all(|c| c.is_ascii_alphanumeric() || "@-_.".contains(c))
}

fn is_client_id(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_role_must_be_one_of_its_cloud() {
        let roles = [
            (Cloud::Aws, "arn:aws-cn:iam::111122223333:role/team/deployer"),
            (Cloud::Gcp, "deployer@shop.iam.gserviceaccount.com"),
            (Cloud::Azure, "0a1b2c3d-0000-4000-8000-0123456789ab"),
        ];
        let never = ["", "deployer", "arn:aws:iam::111122223333:user/a", "a@b/../c"];
        for (cloud, own) in roles {
            for role in roles.map(|(_, role)| role).into_iter().chain(never) {
                let is_taken = CloudIdentity::of(Some(cloud), Some(role)).is_ok();
                assert_eq!(is_taken, role == own, "{cloud:?} {role}");
            }
        }
    }
}
