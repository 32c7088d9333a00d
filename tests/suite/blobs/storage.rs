//! What blobs count for, and when they go.

use futures_util::TryStreamExt;
use serde_json::json;
use stepbox::Error;
use stepbox_tests::{Lab, Mock, format_2, has, incompressible, until};

use super::{contents, digest_of, has_objects, run_with, upload};
use crate::stores::on_both;

on_both! {
    a_blob_is_stored_once_counted_and_deleted_with_the_last_run_that_names_it
    one_uploaders_run_does_not_take_the_blob_from_another
    what_no_run_has_committed_is_deleted
    a_cache_entry_keeps_its_blob
    a_blob_past_a_limit_is_refused_and_leaves_nothing
}

async fn a_blob_is_stored_once_counted_and_deleted_with_the_last_run_that_names_it(lab: Lab) {
    lab.deploy("flow", "input: { file: blob }\nsteps: [{ id: a, set: {} }]").await;
    let before = lab.stored().await;
    let text = incompressible(1, 5 << 20);
    let file = &upload(&lab, &text).await;
    has_objects(&lab, 3).await;
    until("it is counted once", async || {
        (5 << 20..(5 << 20) + 10_000).contains(&(lab.stored().await - before)).then_some(())
    })
    .await;
    for (start, end) in [(0, 1), (65_535, 65_537), (2_097_151, 4_200_000), (5_242_879, 9_000_000)] {
        let pieces: Vec<_> =
            lab.tenant.blob(&digest_of(&text)).await.unwrap().read(start..end).try_collect().await.unwrap();
        assert!(pieces.concat() == text.as_bytes()[start as usize..text.len().min(end as usize)], "{start}");
    }

    let first = lab.start("flow", json!({ "file": file })).await;
    lab.finished(&first).await;
    let second = lab.tenant.rerun(&first).await.unwrap().finished().await.unwrap().id;
    lab.tenant.delete_run(&first).await.unwrap();
    assert!(contents(&lab, file).await == text.as_bytes());
    lab.tenant.delete_run(&second).await.unwrap();
    assert!(matches!(lab.tenant.blob(&digest_of(&text)).await, Err(Error::NotFound(_))));
    has_objects(&lab, 0).await;
    assert_eq!(lab.stored().await, before);
}

async fn one_uploaders_run_does_not_take_the_blob_from_another(lab: Lab) {
    let uploads = futures_util::future::join_all((0..4).map(|_| upload(&lab, "shared"))).await;
    has_objects(&lab, 1).await;
    for file in &uploads {
        let run = run_with(&lab, file, "- { id: a, set: {} }").await;
        lab.tenant.delete_run(run["id"].as_str().unwrap()).await.unwrap();
    }
    assert_eq!(contents(&lab, &uploads[0]).await, b"shared");
}

async fn what_no_run_has_committed_is_deleted(lab: Lab) {
    lab.set_policy(&Mock::start().await.policy()).await;
    let steps = "
  - { id: kept, uses: blobs.make, with: { text: kept, times: 1 } }
  - { id: lost, uses: blobs.make-and-fail, with: { text: lost } }";
    let run = run_with(&lab, &upload(&lab, "given").await, steps).await;
    has!(run, { "status": "failed", "error": { "message": "lost" } });
    until("the blob is gone", async || lab.tenant.blob(&digest_of("lost")).await.err()).await;
    has_objects(&lab, 2).await;
    assert_eq!(contents(&lab, &run["steps"][0]["output"]).await, b"kept");

    lab.set_policy("[limits]\nkeepFailed = '1ms'").await;
    has_objects(&lab, 0).await;
}

async fn a_cache_entry_keeps_its_blob(lab: Lab) {
    let mock = Mock::start().await;
    lab.set_policy(&mock.policy()).await;
    let flow = format_2("- { id: a, http: { url: '{vars.api}', as: blob }, cache: { for: 1h } }");
    lab.tenant.delete_run(lab.run(&flow).await["id"].as_str().unwrap()).await.unwrap();
    let lab = lab.restart().await;
    let step = lab.run(&flow).await["steps"][0].take();
    has!(step, { "cached": true });
    assert_eq!(contents(&lab, &step["output"]["body"]).await, br#"{"id": "ch_1"}"#);
}

async fn a_blob_past_a_limit_is_refused_and_leaves_nothing(lab: Lab) {
    let bytes = vec![0; 5 << 20];
    lab.set_policy("[limits]\nblob = 5242879").await;
    assert!(matches!(lab.tenant.upload_blob("", &bytes[..]).await, Err(Error::TooLarge(_))));
    lab.set_policy("[limits]\nstorage = '4500KiB'").await;
    assert!(matches!(lab.tenant.upload_blob("", &bytes[..]).await, Err(Error::OverQuota { .. })));
    assert!(matches!(lab.tenant.upload_blob("text/plain\r\nX: y", &bytes[..]).await, Err(Error::Invalid(_))));
    until("nothing is counted", async || (lab.stored().await == 0).then_some(())).await;
    has_objects(&lab, 0).await;
}
