//! The contract tests for every chat store. Each receives two handles to one empty store.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use mcp_chat::{ChatKey, ChatStore};
use mcp_core::Identity;

const TTL: Duration = Duration::from_secs(600);

/// Declares every chat store test in the module `$name`. `$stores` is evaluated for each.
macro_rules! chat_suite {
    ($name:ident, $stores:expr) => {
        chat_suite!(@each $name, $stores,
            records_are_appended_replaced_listed_and_deleted
            exactly_one_concurrent_holder_acquires_the_lease
            only_the_holder_of_an_unexpired_lease_writes
            users_and_chat_ids_do_not_collide
            bus_connects_the_handles);
    };
    (@each $name:ident, $stores:expr, $($test:ident)*) => {
        mod $name {
            use super::*;
            $(
                #[tokio::test]
                async fn $test() {
                    let (stores, _guard) = $stores;
                    crate::chats::$test(stores).await;
                }
            )*
        }
    };
}

fn create_key(subject: &str, chat_id: &str) -> ChatKey {
    ChatKey::new(&Identity::new(subject), chat_id)
}

async fn write_records(
    store: &impl ChatStore,
    key: &ChatKey,
    retained_count: usize,
    records: &[&str],
) {
    assert!(store.acquire_lease(key, "writer", TTL).await.unwrap());
    let records = records.iter().map(|record| record.to_string()).collect();
    assert!(store.write_records(key, "writer", retained_count, records).await.unwrap());
    assert!(store.renew_lease(key, "writer", Duration::ZERO).await.unwrap());
}

pub async fn records_are_appended_replaced_listed_and_deleted(
    [writer, reader]: [impl ChatStore; 2],
) {
    let (first, second) = (create_key("a", "1"), create_key("a", "2"));
    let large_record = "é\0".repeat(500_000);
    assert!(reader.load_records(&first).await.unwrap().is_empty());
    write_records(&writer, &first, 0, &["a", &large_record]).await;
    write_records(&writer, &second, 0, &["x"]).await;
    assert_eq!(reader.list_chats(&first.principal).await.unwrap(), ["2", "1"]);
    write_records(&writer, &first, 2, &["c"]).await;
    assert!(reader.load_records(&first).await.unwrap() == ["a", &large_record, "c"]);
    assert_eq!(reader.list_chats(&first.principal).await.unwrap(), ["1", "2"]);
    write_records(&writer, &first, 1, &["d"]).await;
    assert_eq!(reader.load_records(&first).await.unwrap(), ["a", "d"]);
    write_records(&writer, &first, 0, &[]).await;
    assert!(reader.load_records(&first).await.unwrap().is_empty());
    assert_eq!(reader.list_chats(&first.principal).await.unwrap(), ["2"]);
    write_records(&writer, &second, 0, &[]).await;
    assert!(reader.list_chats(&first.principal).await.unwrap().is_empty());
}

pub async fn exactly_one_concurrent_holder_acquires_the_lease(stores: [impl ChatStore; 2]) {
    let (key, holders) =
        (create_key("a", "1"), (0..16).map(|index| index.to_string()).collect::<Vec<_>>());
    let attempts = holders.iter().zip(stores.iter().cycle());
    let results =
        join_all(attempts.map(|(holder, store)| store.acquire_lease(&key, holder, TTL))).await;
    assert_eq!(results.into_iter().filter(|result| *result.as_ref().unwrap()).count(), 1);
}

pub async fn only_the_holder_of_an_unexpired_lease_writes([first, second]: [impl ChatStore; 2]) {
    let key = create_key("a", "1");
    assert!(first.acquire_lease(&key, "first", TTL).await.unwrap());
    assert!(!second.write_records(&key, "second", 0, vec!["x".into()]).await.unwrap());
    assert!(!second.renew_lease(&key, "second", Duration::ZERO).await.unwrap());
    assert!(first.renew_lease(&key, "first", Duration::from_millis(1)).await.unwrap());
    tokio::time::sleep(Duration::from_millis(50)).await;
    assert!(!first.renew_lease(&key, "first", TTL).await.unwrap());
    write_records(&second, &key, 0, &["second"]).await;
    assert!(!first.write_records(&key, "first", 0, vec!["stale".into()]).await.unwrap());
    assert_eq!(first.load_records(&key).await.unwrap(), ["second"]);
    write_records(&first, &key, 0, &[]).await;
}

pub async fn users_and_chat_ids_do_not_collide([writer, reader]: [impl ChatStore; 2]) {
    let keys = [
        create_key("a", "1"),
        create_key("b", "1"),
        create_key("a:1", "*"),
        create_key("a", "1:*"),
    ];
    for (index, key) in keys.iter().enumerate() {
        write_records(&writer, key, 0, &[&index.to_string()]).await;
        assert!(writer.acquire_lease(key, "other", TTL).await.unwrap());
    }
    for (index, key) in keys.iter().enumerate() {
        assert_eq!(reader.load_records(key).await.unwrap(), [index.to_string()]);
    }
    assert_eq!(reader.list_chats(&keys[1].principal).await.unwrap(), ["1"]);
    for key in &keys {
        assert!(writer.write_records(key, "other", 0, Vec::new()).await.unwrap());
    }
}

pub async fn bus_connects_the_handles(stores: [impl ChatStore; 2]) {
    let [publisher, subscriber] = stores.each_ref().map(|store| store.bus().unwrap());
    publisher.publish("topic", "early".into()).await.unwrap();
    let messages = subscriber.subscribe("topic").await.unwrap();
    for (topic, message) in [("other", "other"), ("topic", "first"), ("topic", "second")] {
        publisher.publish(topic, message.into()).await.unwrap();
    }
    assert_eq!(messages.take(2).collect::<Vec<_>>().await, ["first", "second"]);
}
