use agnap::proof::{ReplayError, ReplayMemory};

use super::*;

fn verified(at: OffsetDateTime, nonce: Option<&str>) -> VerifiedKey {
    Message::unsigned().signed_by(ed25519(), at, nonce).verify_at(at).unwrap()
}

#[test]
fn an_id_stands_for_key_and_nonce_or_else_for_what_was_signed() {
    let ids = |key: &PrivateKey, seconds, nonce| {
        let message = Message::unsigned().signed_by(key, NOW + Duration::seconds(seconds), nonce);
        message.request().verify(&bound(key), NOW, SKEW).unwrap().replay_ids().to_vec()
    };
    // Two ECDSA signatures of the same text differ.
    let ecdsa = key(Algorithm::Es256);
    assert_eq!(ids(ecdsa, 0, None), ids(ecdsa, 0, None));
    assert_ne!(ids(ecdsa, 0, None), ids(ecdsa, 1, None));
    assert_eq!(ids(ecdsa, 0, Some("n")), ids(ecdsa, 1, Some("n")));
    assert_ne!(ids(ecdsa, 0, Some("n")), ids(ecdsa, 0, Some("m")));
    assert_ne!(ids(ecdsa, 0, Some("n")), ids(ed25519(), 0, Some("n")));
}

#[test]
fn dropping_one_of_two_signatures_does_not_make_a_new_request() {
    let sign = |message: Message, nonce: &str| {
        message.signed_as(nonce, REQUIRED, &format!("{};nonce=\"{nonce}\"", parameters()))
    };
    let memory = ReplayMemory::new(10);
    let both = sign(sign(Message::unsigned().signed_as("bare", REQUIRED, &parameters()), "a"), "b").verify().unwrap();
    assert_eq!(both.replay_ids().len(), 3);
    memory.admit(&both, NOW).unwrap();
    for kept in ["a", "b"] {
        assert_eq!(memory.admit(&sign(Message::unsigned(), kept).verify().unwrap(), NOW), Err(ReplayError::Replayed));
    }
}

#[test]
fn a_nonce_is_remembered_until_its_signature_expires_and_never_evicted() {
    let memory = ReplayMemory::new(2);
    let (first, expiry) = (verified(NOW, Some("a")), NOW + SKEW);
    memory.admit(&first, NOW).unwrap();
    memory.admit(&verified(NOW, Some("b")), NOW).unwrap();
    assert_eq!(memory.admit(&verified(expiry, Some("c")), expiry), Err(ReplayError::Full));
    assert_eq!(memory.admit(&first, expiry), Err(ReplayError::Replayed));
    assert_eq!(memory.admit(&verified(expiry, Some("a")), expiry), Err(ReplayError::Replayed));
    for _ in 0..2 {
        memory.admit(&verified(NOW, None), NOW).unwrap();
    }

    let later = expiry + Duration::SECOND;
    memory.admit(&verified(later, Some("c")), later).unwrap();
    // A request that read the clock before the memory was swept.
    assert_eq!(memory.admit(&first, expiry), Err(ReplayError::Replayed));
}

#[test]
fn of_many_threads_with_one_nonce_one_is_admitted() {
    let (memory, request) = (ReplayMemory::new(100), verified(NOW, Some("n")));
    let admitted = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..16).map(|_| scope.spawn(|| memory.admit(&request, NOW))).collect();
        threads.into_iter().filter_map(|thread| thread.join().unwrap().ok()).count()
    });
    assert_eq!(admitted, 1);
}
