//! Keeps a user out of all networks but its own.
//!
//! The user's account stays `USER@%`, which its triggers and routines name as their definer. MySQL gives a client the
//! account with the narrowest host that fits, so locked accounts of the same name cover all the other addresses.

use std::collections::BTreeSet;

use ipnet::{IpNet, Ipv4Net};

use super::Session;
use crate::engine::Result;
use crate::engine::accounts::Rights;
use crate::engine::mysql::client::{literal, query};

/// For a query of mysql.user.
pub(super) const IS_CLOSED_HOST: &str = "user_attributes->>'$.metadata.database_operator' = 'closed'";
/// MySQL knows no IPv6 networks.
const ALL_OF_IPV6: &str = "%:%";

pub(super) fn closed_hosts(rights: &Rights) -> BTreeSet<String> {
    let Some(open) = &rights.networks else { return BTreeSet::new() };
    let opens_ipv6 = open.iter().any(|network| matches!(network, IpNet::V6(_)) && network.prefix_len() == 0);
    // MySQL takes no /0.
    let ipv4 = halves(Ipv4Net::default()).flat_map(|half| outside(half, open)).map(|block| block.to_string());
    ipv4.chain((!opens_ipv6).then(|| ALL_OF_IPV6.into())).collect()
}

fn halves(block: Ipv4Net) -> impl Iterator<Item = Ipv4Net> {
    block.subnets(block.prefix_len() + 1).into_iter().flatten()
}

/// The fewest blocks that cover what `block` has beside the `open` networks.
fn outside(block: Ipv4Net, open: &BTreeSet<IpNet>) -> Vec<Ipv4Net> {
    let whole = IpNet::V4(block);
    if open.iter().any(|network| network.contains(&whole)) {
        Vec::new()
    } else if open.iter().any(|network| whole.contains(network)) {
        halves(block).flat_map(|half| outside(half, open)).collect()
    } else {
        vec![block]
    }
}

impl Session {
    pub(super) async fn close_other_networks(&mut self, user: &str, rights: &Rights) -> Result<()> {
        let found = format!("SELECT host FROM mysql.user WHERE user = {} AND {IS_CLOSED_HOST}", literal(user));
        let found: BTreeSet<String> = query(&mut self.connection, &found).await?.into_iter().collect();
        let wanted = closed_hosts(rights);
        let accounts = |hosts: &BTreeSet<String>, but: &BTreeSet<String>| {
            hosts
                .difference(but)
                .map(|host| format!("{}@{}", literal(user), literal(host)))
                .collect::<Vec<_>>()
                .join(", ")
        };
        let (new, former) = (accounts(&wanted, &found), accounts(&found, &wanted));
        if !new.is_empty() {
            let mark = r#"ATTRIBUTE '{"database_operator": "closed"}'"#;
            self.execute(&format!("CREATE USER IF NOT EXISTS {new} ACCOUNT LOCK {mark}")).await?;
        }
        if !former.is_empty() {
            self.execute(&format!("DROP USER {former}")).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, Ipv4Addr};

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn every_address_is_either_open_or_in_one_closed_block() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..200 {
            let near: [u32; 3] = random.random();
            let network = |address: u32| Ipv4Net::new(address.into(), random.random_range(0..=32)).unwrap().trunc();
            let open: BTreeSet<IpNet> = near.map(network).map(IpNet::V4).into();
            let closed = outside(Ipv4Net::default(), &open);
            for address in near.into_iter().flat_map(|near| (0..32).map(move |bit| Ipv4Addr::from(near ^ (1 << bit)))) {
                let is_open = open.iter().any(|network| network.contains(&IpAddr::V4(address)));
                assert_eq!(closed.iter().filter(|block| block.contains(&address)).count(), usize::from(!is_open));
            }
        }
    }
}
