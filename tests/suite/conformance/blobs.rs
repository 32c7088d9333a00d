//! Drafts, holds and discarded copies.

use std::time::Duration;

use jiff::Timestamp;
use stepbox_store::{CopyId, Holder, StoredBlob};

use super::backends::Backend;

super::on!([memory, sqlite, postgres] {
    each_change_of_a_draft_can_come_twice
    an_upload_is_kept_for_a_day_and_a_draft_that_was_swept_is_never_published
    a_blob_stays_until_its_last_holder_lets_go
});

const DIGEST: [u8; 32] = [7; 32];

fn hours_on(hours: u64) -> Timestamp {
    Timestamp::from_second(1_900_000_000).unwrap() + Duration::from_secs(3600 * hours)
}

async fn publish(store: &Backend, copy: i64, holder: Holder) {
    store.begin_blob("acme", CopyId(copy), 10, hours_on(0)).await.unwrap();
    assert!(store.publish_blob("acme", CopyId(copy), &DIGEST, holder, hours_on(0)).await.unwrap());
}

async fn each_change_of_a_draft_can_come_twice(store: &Backend) {
    let copy = CopyId(-5);
    for _ in 0..2 {
        store.begin_blob("acme", copy, 10, hours_on(0)).await.unwrap();
    }
    let begun = store.usage("acme").await.unwrap().bytes;
    for _ in 0..2 {
        assert!(store.extend_blob("acme", copy, 30, hours_on(0)).await.unwrap());
    }
    assert_eq!(store.blob("acme", &DIGEST).await.unwrap(), None);
    for _ in 0..2 {
        assert!(store.publish_blob("acme", copy, &DIGEST, Holder::Upload, hours_on(0)).await.unwrap());
    }
    // A writer whose answer was lost does this.
    store.discard_draft("acme", copy).await.unwrap();
    store.forget_blobs("acme", &[copy]).await.unwrap();
    assert_eq!(store.blob("acme", &DIGEST).await.unwrap(), Some(StoredBlob { copy, size: 30 }));
    assert_eq!(store.blob("other", &DIGEST).await.unwrap(), None);
    assert_eq!(store.usage("acme").await.unwrap().bytes, begun + 20);
}

async fn an_upload_is_kept_for_a_day_and_a_draft_that_was_swept_is_never_published(store: &Backend) {
    publish(store, 1, Holder::Upload).await;
    store.begin_blob("acme", CopyId(2), 10, hours_on(0)).await.unwrap();
    assert!(!store.expire_blobs("acme", hours_on(23)).await.unwrap());
    assert!(store.expire_blobs("acme", hours_on(25)).await.unwrap());
    assert_eq!(store.blob("acme", &DIGEST).await.unwrap(), None);
    assert!(!store.extend_blob("acme", CopyId(2), 20, hours_on(25)).await.unwrap());
    assert!(!store.publish_blob("acme", CopyId(2), &DIGEST, Holder::Upload, hours_on(25)).await.unwrap());

    let discarded = store.discarded_blobs("acme").await.unwrap();
    assert_eq!(discarded.len(), 2);
    for _ in 0..2 {
        store.forget_blobs("acme", &discarded).await.unwrap();
    }
    assert_eq!(store.usage("acme").await.unwrap().bytes, 0);
    // Its writer may have written more since.
    store.discard_draft("acme", CopyId(2)).await.unwrap();
    assert_eq!(store.discarded_blobs("acme").await.unwrap(), [CopyId(2)]);
}

async fn a_blob_stays_until_its_last_holder_lets_go(store: &Backend) {
    publish(store, 1, Holder::Attempts(100)).await;
    publish(store, 2, Holder::Attempts(200)).await;
    assert_eq!(store.discarded_blobs("acme").await.unwrap(), [CopyId(1)]);
    store.release_blobs("acme", Holder::Attempts(200)).await.unwrap();
    assert_eq!(store.blob("acme", &DIGEST).await.unwrap().map(|blob| blob.copy), Some(CopyId(2)));
    store.release_blobs("acme", Holder::Attempts(100)).await.unwrap();
    assert_eq!(store.blob("acme", &DIGEST).await.unwrap(), None);
}
