use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Serialize};
use url::Url;

use crate::issuer::literal_address;

/// The network scope of an IP address, ordered from least to most internal. For SSRF protection, a
/// server may only direct requests to a scope that is no more internal than its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AddressScope {
    Public,
    Private,
    /// Loopback and link-local addresses, which include cloud instance metadata services.
    Local,
}

impl AddressScope {
    pub(crate) fn from_ip(address: IpAddr) -> Self {
        let v6 = match address.to_canonical() {
            IpAddr::V4(v4) => return Self::from_ipv4(v4),
            IpAddr::V6(v6) => v6,
        };
        let classify_embedded = |high: u16, low: u16| {
            Self::from_ipv4(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)))
        };
        match v6.segments() {
            // NAT64, 6to4 and IPv4-compatible addresses embed an IPv4 address. `::` and `::1` map
            // to 0.0.0.0/8.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low]
            | [0x2002, high, low, ..]
            | [0, 0, 0, 0, 0, 0, high, low] => classify_embedded(high, low),
            [0x2000..=0x3fff, ..] => Self::Public,
            _ if v6.is_unicast_link_local() => Self::Local,
            _ => Self::Private,
        }
    }

    fn from_ipv4(address: Ipv4Addr) -> Self {
        match address.octets() {
            [0 | 127, ..] | [169, 254, ..] => Self::Local,
            [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18 | 19, ..] | [224..=255, ..] => {
                Self::Private
            }
            _ if address.is_private() => Self::Private,
            _ => Self::Public,
        }
    }

    /// Classifies `url` without DNS resolution, which a proxy may perform instead. A host name is
    /// `Public` unless it has one label or a suffix that does not exist in the public DNS.
    pub(crate) fn from_url(url: &Url) -> Self {
        const PRIVATE_SUFFIXES: [&str; 7] =
            [".internal", ".local", ".localdomain", ".lan", ".corp", ".home", ".home.arpa"];
        let name = url.domain().unwrap_or_default().trim_end_matches('.');
        match literal_address(url) {
            Some(address) => Self::from_ip(address),
            None if !name.contains('.')
                || PRIVATE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)) =>
            {
                Self::Private
            }
            None => Self::Public,
        }
    }

    /// Returns the predicate for resolved addresses, or `None` if all addresses are allowed.
    pub(crate) fn address_filter(self) -> Option<fn(IpAddr) -> bool> {
        match self {
            Self::Public => Some(|address| Self::from_ip(address) == Self::Public),
            Self::Private => Some(|address| Self::from_ip(address) <= Self::Private),
            Self::Local => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_classified_in_every_notation() {
        let local = "127.0.0.1 127.9.9.9 0x7f.1 2130706433 0.0.0.0 169.254.1.1 [::1] [::] [fe80::1] \
            [::ffff:127.0.0.1] [64:ff9b::7f00:1] localhost LOCALHOST. app.localhost";
        let private = "10.1.2.3 172.16.0.1 192.168.1.1 100.64.0.1 255.255.255.255 [fd00::1] [2002:a00:1::] \
            vault db.internal. nas.local";
        let public =
            "203.0.113.9 172.32.0.1 [2001:db8::1] [64:ff9b::cb00:7109] localhost.example.com";
        for (hosts, address_scope) in [
            (local, AddressScope::Local),
            (private, AddressScope::Private),
            (public, AddressScope::Public),
        ] {
            for host in hosts.split_whitespace() {
                assert_eq!(
                    AddressScope::from_url(&format!("https://{host}/").parse().unwrap()),
                    address_scope,
                    "{host}"
                );
            }
        }
    }
}
