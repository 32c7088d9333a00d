//! Hosts that share a store: fencing, claims, hand-overs and notices.

use stepbox_core::history::RunStatus;
use stepbox_store::{CommitError, ExpectedVersion, Notice, Objects};
use stepbox_tests::until;

use super::backends::{Backend, Place};
use super::writes::{Extras, TENANT, at, commit, id, run};

super::on!([memory, postgres] {
    a_commit_must_build_on_the_stored_revision
    a_claim_keeps_other_hosts_away_until_the_run_waits_again
    a_host_that_lost_its_lease_is_fenced_off
    a_host_hands_over_the_runs_of_one_tenant_or_of_all
    every_host_hears_every_notice
});

async fn a_commit_must_build_on_the_stored_revision(store: &Backend) {
    let other = store.another_host().await;
    store.commit(run(1).waits_until(5).commit()).await.unwrap();
    assert_eq!(other.state(TENANT, id(1)).await.unwrap().unwrap().revision, 1);
    other.commit(run(1).after(1).state("theirs").commit()).await.unwrap();
    for stale in [run(1), run(1).after(1), run(1).after(3)] {
        assert!(matches!(store.commit(stale.commit()).await, Err(CommitError::Fenced)));
    }
    let stored = store.state(TENANT, id(1)).await.unwrap().unwrap();
    assert_eq!((stored.state.as_str(), stored.revision, stored.held_elsewhere), ("theirs", 2, true));
    assert_eq!(store.abandoned(TENANT).await.unwrap(), []);
    assert_eq!(other.abandoned(TENANT).await.unwrap(), [id(1)]);
    assert!(store.is_shared() && store.host() != other.host() && store.lease() != other.lease());
}

async fn a_claim_keeps_other_hosts_away_until_the_run_waits_again(store: &Backend) {
    let other = store.another_host().await;
    store.commit(commit([run(1).waits_until(5), run(2).waits_until(6)])).await.unwrap();
    assert_eq!(store.claim_due(TENANT, at(9), 1).await.unwrap(), [id(1)]);
    assert!(other.state(TENANT, id(1)).await.unwrap().unwrap().held_elsewhere);
    assert_eq!(other.next_wake(TENANT).await.unwrap(), Some(at(6)));
    assert_eq!(other.claim_due(TENANT, at(9), 10).await.unwrap(), [id(2)]);

    store.commit(run(1).after(1).waits_until(10).commit()).await.unwrap();
    assert!(!other.state(TENANT, id(1)).await.unwrap().unwrap().held_elsewhere);
    assert_eq!(store.next_wake(TENANT).await.unwrap(), Some(at(10)));
}

async fn a_host_that_lost_its_lease_is_fenced_off(store: &Backend) {
    let other = store.another_host().await;
    store.commit(commit([run(1), run(2).waits_until(50)])).await.unwrap();
    let first_lease = store.lease();
    store.expire_lease().await;

    assert_eq!(other.claim_due(TENANT, at(1), 10).await.unwrap(), [id(1)]);
    assert_eq!(other.state(TENANT, id(1)).await.unwrap().unwrap().revision, 2);
    let late = run(1).after(1).state("late").commit();
    assert!(matches!(store.commit(late.clone()).await, Err(CommitError::Store(error)) if error.is_outage()));
    assert!(matches!(store.commit(late).await, Err(CommitError::Fenced)));

    // It has joined again, and a run that it did not hold is as it was.
    assert!(store.lease().is_some() && store.lease() != first_lease);
    store.commit(run(2).after(1).commit()).await.unwrap();
}

async fn a_host_hands_over_the_runs_of_one_tenant_or_of_all(store: &Backend) {
    let other = store.another_host().await;
    store.commit(run(1).commit()).await.unwrap();
    store.commit(run(2).commit().tenant("other")).await.unwrap();
    assert_eq!(other.claim_due(TENANT, at(9), 10).await.unwrap(), []);

    store.release(TENANT).await.unwrap();
    assert_eq!(other.claim_due(TENANT, at(9), 10).await.unwrap(), [id(1)]);
    assert_eq!(other.claim_due("other", at(9), 10).await.unwrap(), []);
    store.close().await;
    assert_eq!(other.claim_due("other", at(9), 10).await.unwrap(), [id(2)]);
}

async fn every_host_hears_every_notice(store: &Backend) {
    let other = store.another_host().await;
    let mut listeners = [store.notices().unwrap(), other.notices().unwrap()];
    assert!(store.notices().is_none());
    if let Place::Postgres(_) = store.place {
        for notices in &mut listeners {
            assert_eq!(notices.recv().await, Some(Notice::Missed));
        }
    }
    store.commit(commit([run(1), run(2).ended(RunStatus::Completed, 3)])).await.unwrap();
    store.ask_for(TENANT, id(1), true).await.unwrap();
    store.commit(run(1).after(1).status(RunStatus::Parked).commit()).await.unwrap();
    store.add_flow(TENANT, "flow", "source", "{}", at(0), ExpectedVersion::ANY).await.unwrap();
    store.remove_flow(TENANT, "flow").await.unwrap();
    store.remove_component(TENANT, "component").await.unwrap();
    store.release(TENANT).await.unwrap();

    let flow = Notice::Flow { tenant: TENANT.into(), name: "flow".into() };
    let expected = [
        Notice::Wanted { tenant: TENANT.into(), run: id(1), urgent: true },
        Notice::Settled { tenant: TENANT.into(), runs: vec![id(1)] },
        flow.clone(),
        flow,
        Notice::Removed { tenant: TENANT.into() },
        Notice::Due,
    ];
    for notices in &mut listeners {
        for notice in &expected {
            assert_eq!(until("a notice comes", async || notices.try_recv().ok()).await, *notice);
        }
    }
}

#[tokio::test]
async fn a_data_folder_is_not_shared_and_can_be_backed_up() {
    let store = Backend::sqlite().await;
    assert!(!store.is_shared() && store.host().is_none() && store.lease().is_some() && store.notices().is_none());
    store.commit(run(1).commit()).await.unwrap();
    store.ask_for(TENANT, id(1), true).await.unwrap();
    store.release(TENANT).await.unwrap();

    let folder = tempfile::tempdir().unwrap();
    let objects = Objects::open(None, folder.path()).unwrap();
    store.backup(&folder.path().join("stepbox.db"), &objects).await.unwrap();
    assert!(store.backup(&folder.path().join("stepbox.db"), &objects).await.is_err());
    let copy = stepbox_store::open_read_only(folder.path()).unwrap();
    assert_eq!(copy.abandoned(TENANT).await.unwrap(), [id(1)]);
    assert!(copy.commit(run(2).commit()).await.is_err());
}
