//! The bearer token for a cluster of EKS, GKE or AKS.

use super::aws::{Aws, parse_arn};
use super::azure::Azure;
use super::cloud::{Cloud, CloudIdentity};
use super::error::Error;
use super::gcp::Gcp;
use crate::renewal::Lease;

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterIdentity(Service);

#[derive(Clone, Debug, PartialEq)]
enum Service {
    Eks { aws: Aws, name: String },
    Gke(Gcp),
    Aks(Azure),
}

impl ClusterIdentity {
    pub fn new(
        CloudIdentity { cloud, role }: CloudIdentity,
        eks_arn: Option<&str>,
    ) -> Result<Self, &'static str> {
        Ok(Self(match (cloud, eks_arn) {
            (Cloud::Aws, arn) => {
                let (region, name) = arn
                    .and_then(|arn| parse_arn(arn, "eks"))
                    .and_then(|(region, it)| Some((region, it.strip_prefix("cluster/")?)))
                    .ok_or("it needs `eks_arn`, such as arn:aws:eks:eu-west-1:111122223333:cluster/prod")?;
                Service::Eks { aws: Aws { role, region: region.to_owned() }, name: name.to_owned() }
            }
            (_, Some(_)) => return Err("`eks_arn` goes with identity = \"aws\""),
            (Cloud::Gcp, None) => Service::Gke(Gcp { role }),
            (Cloud::Azure, None) => Service::Aks(Azure { role }),
        }))
    }

    pub(crate) async fn token(&self) -> Result<Lease<String>, Error> {
        match &self.0 {
            Service::Eks { aws, name } => aws.eks_token(name).await,
            Service::Gke(gcp) => gcp.token().await,
            Service::Aks(azure) => azure.aks_token().await,
        }
    }
}
