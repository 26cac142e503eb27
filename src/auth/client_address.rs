//! Tells apart clients that have no credential yet, with no list of trusted proxies.
//!
//! A request has a route: the address that has connected, and then those of `X-Forwarded-For` from
//! the last to the first. A client can make up the far end of its route but not the near end. So
//! each start of a route has an allowance, which is a part of that of the start before it.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU32;

use http::HeaderMap;

use super::rate::RateLimiter;

/// A second, for the address that has connected and for each one behind it.
const ALLOWANCES: [NonZeroU32; 6] = [per(48), per(16), per(8), per(4), per(2), per(1)];

const fn per(second: u32) -> NonZeroU32 {
    NonZeroU32::new(second).unwrap()
}

/// The address that has connected, which the listener adds to each request.
#[derive(Clone, Copy)]
pub struct Peer(pub IpAddr);

/// One machine can use a whole IPv6 network.
fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

fn route(Peer(peer): Peer, headers: &HeaderMap) -> Vec<String> {
    let lines = headers.get_all("x-forwarded-for").iter().rev();
    let entries = lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b','));
    let forwarded = entries.map_while(|entry| {
        let entry = str::from_utf8(entry).ok()?.trim();
        // Azure's gateway adds the port.
        entry.parse().or_else(|_| entry.parse().map(|it: SocketAddr| it.ip())).ok()
    });
    let addresses = [peer].into_iter().chain(forwarded).take(ALLOWANCES.len());
    addresses.map(|address| network(address).to_string()).collect()
}

#[derive(Default)]
pub struct ClientLimiter(RateLimiter);

impl ClientLimiter {
    pub fn admits(&self, peer: Peer, headers: &HeaderMap) -> bool {
        let route = route(peer, headers);
        // From the far end, so that a refused client takes nothing from those who share its proxy.
        (0..route.len()).rev().all(|at| self.0.admits(&route[..=at].join(" "), ALLOWANCES[at]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admitted(limiter: &ClientLimiter, peer: &str, forwarded: &str) -> usize {
        let admits = |attempt: &u32| {
            let mut headers = HeaderMap::new();
            let line = forwarded.replace('N', &attempt.to_string());
            headers.extend((!line.is_empty()).then(|| {
                (http::HeaderName::from_static("x-forwarded-for"), line.parse().unwrap())
            }));
            limiter.admits(Peer(peer.parse().unwrap()), &headers)
        };
        (0..200).filter(admits).count()
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_leaves_room_for_others_however_it_disguises_itself() {
        let proxy = "192.0.2.1";
        for (flooder, most, other) in [
            (("192.0.2.7", ""), 96, ("192.0.2.8", "")),
            (("192.0.2.7", "203.0.113.N"), 96, ("192.0.2.8", "")),
            ((proxy, "192.0.2.7"), 32, (proxy, "192.0.2.8")),
            ((proxy, "203.0.113.N, 192.0.2.7"), 32, (proxy, "192.0.2.8")),
            ((proxy, "nonsense N, 192.0.2.7:N"), 32, (proxy, "192.0.2.8:1")),
            ((proxy, "203.0.113.N, 192.0.2.7, 192.0.2.2"), 16, (proxy, "192.0.2.8, 192.0.2.2")),
            ((proxy, "2001:db8::N"), 32, (proxy, "2001:db8:0:1::1")),
            ((proxy, "192.0.2.7, ::2, ::3, ::4"), 4, (proxy, "192.0.2.8, ::2, ::3, ::4")),
        ] {
            let limiter = ClientLimiter::default();
            assert_eq!(admitted(&limiter, flooder.0, flooder.1), most, "{flooder:?}");
            assert!(admitted(&limiter, other.0, other.1) >= most.min(16), "{flooder:?}");
        }
    }
}
