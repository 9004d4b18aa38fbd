//! The contract tests for every store. They run against the in-memory stores with paused time, and
//! against a real Redis.
//!
//! Each test receives two handles to one empty store, as two replicas would have.

use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::join_all;
use mcp_core::Bus;
use mcp_http::{EventLog, SessionLimits, SessionStore};
use mcp_oauth::TokenStore;
use mcp_server::{StoredTask, TaskStore};
use tokio::time::{sleep, timeout};

/// Long enough that it does not elapse between two commands on a loaded machine.
const SHORT_TIMEOUT: Duration = Duration::from_millis(1500);
const LONG_TIMEOUT: Duration = Duration::from_secs(60);

/// Declares every contract test, using the handles that four async functions create.
macro_rules! suite {
    (#[$test:meta] $sessions:ident, $tasks:ident, $bus:ident, $tokens:ident) => {
        suite!(@each #[$test] $sessions:
            a_session_is_created_replaced_and_removed
            exactly_one_concurrent_replacement_succeeds
            load_resets_idle_timeout_and_idle_session_expires
            full_store_evicts_only_a_session_idle_long_enough
            principal_at_its_share_replaces_only_its_own_sessions
            event_logs_have_a_byte_budget_that_one_owner_cannot_take
            event_log_retains_newest_events_in_order);
        suite!(@each #[$test] $tasks:
            task_is_saved_only_with_the_next_revision
            large_task_is_saved_and_loaded
            a_task_expires);
        suite!(@each #[$test] $bus:
            every_subscriber_of_a_topic_gets_its_messages_in_order
            unsubscribing_does_not_affect_other_subscribers
            lagging_subscriber_is_closed_instead_of_skipping_messages);
        suite!(@each #[$test] $tokens:
            tokens_are_saved_and_removed
            the_refresh_lock_has_one_holder_at_a_time);
    };
    (@each #[$test:meta] $create:ident: $($test_name:ident)*) => {$(
        #[$test]
        async fn $test_name() {
            suite::$test_name($create().await).await;
        }
    )*};
}

/// Returns every byte value, to detect a store that treats records as text.
fn all_byte_values() -> Bytes {
    (0..=255).collect()
}

pub async fn a_session_is_created_replaced_and_removed([store_a, store_b]: [impl SessionStore; 2]) {
    let (key, limits) = (r#"id["issuer","Zoë"]"#, SessionLimits::default());
    assert!(
        !store_a.replace(key, all_byte_values(), "new".into()).await.unwrap(),
        "`replace` must not create"
    );
    assert_eq!(store_b.load(key, limits).await.unwrap(), None);
    assert!(store_a.create(key, all_byte_values(), limits).await.unwrap());
    assert_eq!(store_b.load(key, limits).await.unwrap(), Some(all_byte_values()));
    assert!(store_b.replace(key, all_byte_values(), "new".into()).await.unwrap());
    assert_eq!(store_a.load(key, limits).await.unwrap().unwrap(), "new");
    store_b.remove(key).await.unwrap();
    assert_eq!(store_a.load(key, limits).await.unwrap(), None);
}

pub async fn exactly_one_concurrent_replacement_succeeds(stores: [impl SessionStore; 2]) {
    stores[0].create("s", "old".into(), SessionLimits::default()).await.unwrap();
    let replace =
        |index: usize| stores[index % 2].replace("s", "old".into(), index.to_string().into());
    let results = join_all((0..16).map(replace)).await;
    assert_eq!(results.into_iter().filter(|succeeded| *succeeded.as_ref().unwrap()).count(), 1);
}

pub async fn load_resets_idle_timeout_and_idle_session_expires(
    [store_a, store_b]: [impl SessionStore; 2],
) {
    let limits =
        SessionLimits { idle_timeout: SHORT_TIMEOUT, max_sessions: 2, ..SessionLimits::default() };
    for key in ["used", "idle"] {
        store_a.create(key, "old".into(), limits).await.unwrap();
    }
    store_a.replace("idle", "old".into(), "new".into()).await.unwrap();
    for _ in 0..6 {
        sleep(SHORT_TIMEOUT / 5).await;
        assert!(store_b.load("used", limits).await.unwrap().is_some());
    }
    assert_eq!(store_a.load("idle", limits).await.unwrap(), None);
    assert!(
        store_a.create("next", all_byte_values(), limits).await.unwrap(),
        "an expired session must not count towards `max_sessions`"
    );
}

pub async fn full_store_evicts_only_a_session_idle_long_enough(
    [store_a, store_b]: [impl SessionStore; 2],
) {
    let limits = SessionLimits {
        max_sessions: 2,
        idle_timeout: LONG_TIMEOUT,
        displace_after: SHORT_TIMEOUT,
    };
    let create = async |key| store_b.create(key, all_byte_values(), limits).await.unwrap();
    let exists = async |key| store_a.load(key, limits).await.unwrap().is_some();
    assert!(create("first").await && create("second").await && !create("third").await);
    sleep(SHORT_TIMEOUT * 11 / 10).await;
    assert!(exists("first").await && create("third").await && !create("fourth").await);
    assert!(exists("first").await && !exists("second").await);
    store_a.remove("first").await.unwrap();
    assert!(create("fourth").await);
}

pub async fn principal_at_its_share_replaces_only_its_own_sessions(
    [store, _]: [impl SessionStore; 2],
) {
    let limits = SessionLimits {
        max_sessions: 4,
        idle_timeout: LONG_TIMEOUT,
        displace_after: SHORT_TIMEOUT,
    };
    let build_key = |principal: &str, index: u32| format!("{index:032}{principal}");
    let create = async |principal, index| {
        store.create(&build_key(principal, index), "".into(), limits).await.unwrap()
    };
    let exists = async |principal, index| {
        store.load(&build_key(principal, index), limits).await.unwrap().is_some()
    };
    assert!(create("alice", 0).await);
    assert!(create("bob", 1).await && create("bob", 2).await && create("bob", 3).await);
    sleep(SHORT_TIMEOUT * 11 / 10).await;
    assert!(create("bob", 4).await && !exists("bob", 1).await && exists("alice", 0).await);
    // An eviction by another principal and a removal each free a part of the share.
    assert!(create("carol", 5).await && !exists("bob", 2).await && exists("bob", 3).await);
    store.remove(&build_key("carol", 5)).await.unwrap();
    assert!(create("bob", 6).await);
    store.remove(&build_key("alice", 0)).await.unwrap();
    assert!(!create("bob", 7).await && create("carol", 8).await);
}

pub async fn event_logs_have_a_byte_budget_that_one_owner_cannot_take(
    [store, _]: [impl SessionStore; 2],
) {
    // Seven of these fit in the budget, and five in one owner's share.
    let event = Bytes::from(vec![0; EventLog::MAX_TOTAL_BYTES / 8]);
    let build_key = |session: u64, stream: u64| format!("{session:032}:{stream}");
    let append = async |session, stream, number| {
        store.append(&build_key(session, stream), number, event.clone()).await.unwrap();
    };
    let count_events =
        async |session, stream| store.events(&build_key(session, stream), 0).await.unwrap().len();
    store.append(&build_key(0, 0), 0, "result".into()).await.unwrap();
    append(1, 0, 0).await;
    for number in 0..6 {
        append(1, 1, number).await;
    }
    append(2, 0, 0).await;
    append(2, 0, 1).await;
    assert_eq!(
        [count_events(0, 0).await, count_events(1, 0).await, count_events(1, 1).await],
        [1, 0, 5]
    );
    append(3, 0, 0).await;
    assert_eq!([count_events(1, 1).await, count_events(2, 0).await], [0, 2]);
}

pub async fn large_task_is_saved_and_loaded([store_a, store_b]: [impl TaskStore; 2]) {
    let task = StoredTask { revision: 1, record: vec![7; 1 << 20].into() };
    assert!(store_a.save("t", task.clone(), LONG_TIMEOUT).await.unwrap());
    assert_eq!(store_b.load("t").await.unwrap(), Some(task));
}

pub async fn event_log_retains_newest_events_in_order([store_a, store_b]: [impl SessionStore; 2]) {
    let last = EventLog::MAX_LENGTH as u64 + 9;
    let events = |numbers: std::ops::RangeInclusive<u64>| {
        numbers.map(|index| index.to_string()).collect::<Vec<_>>()
    };
    for number in 0..=last {
        store_a.append("log", number, number.to_string().into()).await.unwrap();
    }
    store_a.append("other", 5, all_byte_values()).await.unwrap();
    assert_eq!(store_b.events("log", 0).await.unwrap(), events(10..=last));
    assert_eq!(store_b.events("log", last - 1).await.unwrap(), events(last - 1..=last));
    assert_eq!(store_b.events("other", 5).await.unwrap(), [all_byte_values()]);
    assert!(store_b.events("log", last + 1).await.unwrap().is_empty());
    assert!(store_b.events("unknown", 0).await.unwrap().is_empty());
}

pub async fn task_is_saved_only_with_the_next_revision(stores: [impl TaskStore; 2]) {
    let save = async |replica: usize, revision| {
        stores[replica % 2]
            .save("t", StoredTask { revision, record: all_byte_values() }, LONG_TIMEOUT)
            .await
            .unwrap()
    };
    assert!(stores[0].load("t").await.unwrap().is_none());
    assert!(!save(0, 2).await && save(0, 1).await && !save(1, 1).await && !save(1, 3).await);
    let results = join_all((0..16).map(|replica| save(replica, 2))).await;
    assert_eq!(results.into_iter().filter(|succeeded| *succeeded).count(), 1);
    let task = stores[1].load("t").await.unwrap().unwrap();
    assert_eq!((task.revision, task.record), (2, all_byte_values()));
}

pub async fn a_task_expires([store_a, store_b]: [impl TaskStore; 2]) {
    let task = |revision| StoredTask { revision, record: all_byte_values() };
    for id in ["kept", "expiring"] {
        assert!(store_a.save(id, task(1), SHORT_TIMEOUT).await.unwrap());
    }
    assert!(store_b.save("kept", task(2), Duration::from_secs(1 << 40)).await.unwrap());
    sleep(SHORT_TIMEOUT * 11 / 10).await;
    assert!(
        store_b.load("kept").await.unwrap().is_some()
            && store_b.load("expiring").await.unwrap().is_none()
    );
    assert!(
        !store_a.save("expiring", task(2), LONG_TIMEOUT).await.unwrap(),
        "a late write must not recreate an expired task"
    );
}

pub async fn every_subscriber_of_a_topic_gets_its_messages_in_order(
    [store_a, store_b]: [impl Bus; 2],
) {
    store_a.publish("topic", "too early".into()).await.unwrap();
    let subscribers = join_all([
        store_a.subscribe("topic"),
        store_b.subscribe("topic"),
        store_b.subscribe("topic"),
    ])
    .await;
    let messages = [all_byte_values(), Bytes::new(), "last".into()];
    for message in &messages {
        store_a.publish("topic*", "elsewhere".into()).await.unwrap();
        store_a.publish("topic", message.clone()).await.unwrap();
    }
    for subscriber in subscribers {
        assert_eq!(subscriber.unwrap().take(3).collect::<Vec<_>>().await, messages);
    }
}

pub async fn unsubscribing_does_not_affect_other_subscribers([store_a, store_b]: [impl Bus; 2]) {
    for round in 0..40 {
        drop(store_b.subscribe("topic").await.unwrap());
        // Vary the timing, so that the next subscription starts before, during and after the
        // UNSUBSCRIBE.
        for _ in 0..round % 4 {
            tokio::task::yield_now().await;
        }
        let mut subscriber = store_b.subscribe("topic").await.unwrap();
        drop(store_b.subscribe("topic").await.unwrap());
        store_a.publish("topic", all_byte_values()).await.unwrap();
        assert_eq!(
            timeout(LONG_TIMEOUT, subscriber.next()).await.unwrap(),
            Some(all_byte_values())
        );
    }
}

pub async fn lagging_subscriber_is_closed_instead_of_skipping_messages(
    [store_a, store_b]: [impl Bus; 2],
) {
    let (lagging, mut done) =
        (store_b.subscribe("flood").await.unwrap(), store_b.subscribe("done").await.unwrap());
    for index in 0..5000 {
        store_a.publish("flood", index.to_string().into()).await.unwrap();
    }
    store_a.publish("done", Bytes::new()).await.unwrap();
    done.next().await.unwrap();
    let received: Vec<_> = timeout(LONG_TIMEOUT, lagging.collect()).await.unwrap();
    assert!((1..5000).contains(&received.len()));
    assert!(received.iter().enumerate().all(|(index, message)| *message == index.to_string()));
}

pub async fn tokens_are_saved_and_removed([store_a, store_b]: [impl TokenStore; 2]) {
    assert_eq!(store_b.load("user").await.unwrap(), None);
    for value in ["first", "größe\n"] {
        store_a.save("user", value.into()).await.unwrap();
        assert_eq!(store_b.load("user").await.unwrap().as_deref(), Some(value));
    }
    store_b.remove("user").await.unwrap();
    assert_eq!(store_a.load("user").await.unwrap(), None);
}

pub async fn the_refresh_lock_has_one_holder_at_a_time(stores: [impl TokenStore; 2]) {
    let guard = stores[0].lock("user").await.unwrap();
    assert!(timeout(SHORT_TIMEOUT / 10, stores[1].lock("user")).await.is_err());
    drop(stores[1].lock("another-user").await.unwrap());
    assert!(
        timeout(SHORT_TIMEOUT / 10, stores[1].lock("user")).await.is_err(),
        "a cancelled `lock` call must not release the lock"
    );
    drop(guard);

    let increment = async |replica: usize| {
        let store = &stores[replica % 2];
        let _lock = store.lock("user").await.unwrap();
        let count = store.load("user").await.unwrap().map_or(0, |count| count.parse().unwrap());
        sleep(Duration::from_millis(2)).await;
        store.save("user", u32::to_string(&(count + 1))).await.unwrap();
    };
    timeout(LONG_TIMEOUT, join_all((0..16).map(increment))).await.unwrap();
    assert_eq!(stores[0].load("user").await.unwrap().as_deref(), Some("16"));
}
