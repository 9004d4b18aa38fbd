//! A shared limit that no single caller can exhaust.
//!
//! A caller's share is dynamic: it can hold up to three times the amount that is still free. One
//! caller alone gets three quarters of the limit, the next three quarters of the rest, and so on.
//! The same rule divides a principal's share among its sessions.

use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock, Mutex};

use foldhash::HashMap;
use foldhash::quality::RandomState;

use super::lock;
use crate::{Caller, Identity};

/// The maximum ratio of the amount that one owner holds to the amount that is free.
pub const SHARE_RATIO: usize = 3;

/// Whether an owner that holds `held` can acquire one more unit, of which `free` remain.
pub fn is_within_share(held: usize, free: usize) -> bool {
    held < free.saturating_mul(SHARE_RATIO)
}

/// The accounts that a permit is charged to. The default has none, and is bound only by the limit.
///
/// Accounts are identified by hash, so that a request allocates nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct QuotaOwner {
    principal: Option<u64>,
    session: Option<u64>,
}

impl QuotaOwner {
    /// The owner for a remote caller. Callers with neither argument are indistinguishable, so they
    /// share one account.
    pub fn new(identity: Option<&Identity>, session_id: Option<&str>) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        let principal = identity.map(|identity| (&identity.issuer, &identity.subject));
        let has_session_account = session_id.is_some() || identity.is_none();
        Self {
            principal: principal.map(|principal| HASHER.hash_one((0u8, principal))),
            session: has_session_account.then(|| HASHER.hash_one((1u8, principal, session_id))),
        }
    }

    fn accounts(self) -> impl Iterator<Item = u64> {
        self.principal.into_iter().chain(self.session)
    }
}

impl From<&Caller> for QuotaOwner {
    /// A local caller can use the whole limit, unless it acts for a principal.
    fn from(caller: &Caller) -> Self {
        if caller.is_local && caller.identity.is_none() {
            return Self::default();
        }
        let session_id = caller.session.as_ref().map(|session| session.id().as_str());
        Self::new(caller.identity.as_deref(), session_id)
    }
}

/// The reason that a [`Quota`] rejected an acquisition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuotaError {
    /// The total would exceed the limit.
    Limit,
    /// The owner would exceed its share of the limit.
    Share,
}

impl QuotaError {
    /// Describes the error. `limit` is a noun phrase, such as "`max_calls` limit of 10".
    pub fn describe(self, limit: impl std::fmt::Display) -> String {
        match self {
            Self::Limit => format!("the {limit} is reached"),
            Self::Share => format!("this caller has reached its share of the {limit}"),
        }
    }
}

/// The amount of one resource that is in use, in total and by owner. Clones share the counts.
#[derive(Clone, Debug, Default)]
pub struct Quota(Arc<Mutex<Usage>>);

#[derive(Debug, Default)]
struct Usage {
    total: usize,
    by_account: HashMap<u64, usize>,
}

impl Usage {
    fn get_held(&self, account: Option<u64>) -> Option<usize> {
        account.map(|account| self.by_account.get(&account).copied().unwrap_or(0))
    }

    fn check(&self, owner: QuotaOwner, amount: usize, limit: usize) -> Result<(), QuotaError> {
        let Some(preceding) = amount.checked_sub(1) else { return Ok(()) };
        // Apply the rule to the last unit of `amount`.
        let mut free = limit.saturating_sub(self.total).saturating_sub(preceding);
        if free == 0 {
            return Err(QuotaError::Limit);
        }
        for held in [owner.principal, owner.session].into_iter().flat_map(|id| self.get_held(id)) {
            // An account's first acquisition is exempt, so that any amount within the limit can succeed.
            if held == 0 {
                break;
            }
            if !is_within_share(held + preceding, free) {
                return Err(QuotaError::Share);
            }
            // The amount that this principal can still acquire is what is free for its sessions.
            free = (free.saturating_mul(SHARE_RATIO) - held - preceding).div_ceil(SHARE_RATIO + 1);
        }
        Ok(())
    }

    fn add(&mut self, owner: QuotaOwner, amount: usize) {
        if amount > 0 {
            self.total += amount;
            owner.accounts().for_each(|id| *self.by_account.entry(id).or_default() += amount);
        }
    }

    fn subtract(&mut self, owner: QuotaOwner, amount: usize) {
        self.total -= amount;
        for account in owner.accounts() {
            if let Entry::Occupied(mut held) = self.by_account.entry(account) {
                *held.get_mut() -= amount;
                if *held.get() == 0 {
                    held.remove();
                }
            }
        }
    }
}

impl Quota {
    /// Returns a permit for an amount of zero.
    pub fn empty_permit(&self, owner: QuotaOwner) -> QuotaPermit {
        QuotaPermit { quota: self.clone(), owner, amount: 0 }
    }

    /// Acquires `amount`, if it is within `limit` and within the share of `owner`.
    pub fn try_acquire(
        &self,
        owner: QuotaOwner,
        amount: usize,
        limit: usize,
    ) -> Result<QuotaPermit, QuotaError> {
        let mut permit = self.empty_permit(owner);
        permit.try_grow(amount, limit).map(|()| permit)
    }

    /// The total amount in use.
    pub fn total(&self) -> usize {
        lock(&self.0).total
    }

    /// The amount that the principal of `owner` holds, or else its session.
    pub fn held_by(&self, owner: QuotaOwner) -> usize {
        lock(&self.0).get_held(owner.accounts().next()).unwrap_or(0)
    }
}

/// An amount acquired from a [`Quota`], and released on drop.
#[derive(Debug)]
pub struct QuotaPermit {
    quota: Quota,
    owner: QuotaOwner,
    amount: usize,
}

impl QuotaPermit {
    /// Acquires `amount` more, as [`Quota::try_acquire`] does.
    pub fn try_grow(&mut self, amount: usize, limit: usize) -> Result<(), QuotaError> {
        let mut usage = lock(&self.quota.0);
        usage.check(self.owner, amount, limit)?;
        usage.add(self.owner, amount);
        self.amount += amount;
        Ok(())
    }

    /// Sets the amount regardless of any limit, for a resource that is already allocated.
    pub fn force_resize(&mut self, amount: usize) {
        let mut usage = lock(&self.quota.0);
        usage.subtract(self.owner, self.amount);
        usage.add(self.owner, amount);
        self.amount = amount;
    }
}

impl Drop for QuotaPermit {
    fn drop(&mut self) {
        if self.amount > 0 {
            lock(&self.quota.0).subtract(self.owner, self.amount);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn acquire_all(quota: &Quota, owner: QuotaOwner, limit: usize) -> Vec<QuotaPermit> {
        std::iter::from_fn(|| quota.try_acquire(owner, 1, limit).ok()).collect()
    }

    #[test]
    fn each_caller_gets_three_quarters_of_the_remainder() {
        let quota = Quota::default();
        let permits = [Some("a"), Some("b"), None]
            .map(|session| acquire_all(&quota, QuotaOwner::new(None, session), 64));
        assert_eq!(permits.each_ref().map(Vec::len), [48, 12, 3]);
        drop(permits);
        assert!(quota.total() == 0 && lock(&quota.0).by_account.is_empty());
    }

    #[test]
    fn sessions_divide_the_share_of_their_principal() {
        let (quota, alice) = (Quota::default(), Identity::new("alice"));
        let acquire =
            |n: u32| acquire_all(&quota, QuotaOwner::new(Some(&alice), Some(&n.to_string())), 64);
        let permits: Vec<_> = (0..100).map(acquire).collect();
        assert_eq!((permits[0].len(), permits[1].len(), quota.total()), (36, 9, 48));
        let bob = QuotaOwner::new(Some(&Identity::new("bob")), None);
        assert_eq!(acquire_all(&quota, bob, 64).len(), 12);
    }

    #[test]
    fn local_caller_and_first_acquisition_can_use_the_whole_limit() {
        let (quota, local) = (Quota::default(), QuotaOwner::from(&Caller::local()));
        assert_eq!(acquire_all(&quota, local, 64).len(), 64);
        let remote = QuotaOwner::from(&Caller::new());
        assert!(quota.try_acquire(remote, 64, 64).is_ok());
        assert_eq!(quota.try_acquire(remote, 65, 64).err(), Some(QuotaError::Limit));
        assert!(quota.try_acquire(remote, 1, usize::MAX).is_ok());
    }
}
