//! MariaDB's verification of its automatic certificate, from 11.4 on.
//!
//! The OK packet of the login carries a digest of the account's password hash, the nonce and the
//! certificate's fingerprint. A server with another certificate cannot compute it without that hash.

use std::num::NonZeroU32;

use curve25519_dalek::EdwardsPoint;
use ring::{
    digest::{SHA1_FOR_LEGACY_USE_ONLY as SHA1, SHA256, SHA512, digest},
    pbkdf2,
};

const PROOF_MARKER: &[u8] = &[1];

/// How the account's plugin stores a password.
#[derive(Clone, Copy)]
pub enum PasswordHash {
    Native,
    Ed25519,
    /// The algorithm, the exponent of the iteration count, and the salt.
    Parsec([u8; 20]),
}

/// MariaDB's seeds have any length, which the usual Ed25519 interfaces do not accept.
fn derive_public_key(seed: &[u8]) -> [u8; 32] {
    let scalar = *digest(&SHA512, seed)
        .as_ref()
        .first_chunk()
        .expect("64 bytes");
    EdwardsPoint::mul_base_clamped(scalar).compress().to_bytes()
}

impl PasswordHash {
    fn compute(self, password: &[u8]) -> Vec<u8> {
        match self {
            Self::Native => digest(&SHA1, digest(&SHA1, password).as_ref())
                .as_ref()
                .into(),
            Self::Ed25519 => derive_public_key(password).into(),
            Self::Parsec(parameters @ [_, exponent, salt @ ..]) => {
                let iterations = NonZeroU32::new(1024 << exponent).expect("a bounded exponent");
                let mut seed = [0; 32];
                pbkdf2::derive(
                    pbkdf2::PBKDF2_HMAC_SHA512,
                    iterations,
                    &salt,
                    password,
                    &mut seed,
                );
                [&parameters[..], &derive_public_key(&seed)].concat()
            }
        }
    }
}

/// `proof` is the info string of the OK packet, and `fingerprint` a SHA-256 digest.
pub fn is_proof_valid(
    proof: &[u8],
    hash: PasswordHash,
    password: &str,
    nonce: &[u8],
    fingerprint: &[u8],
) -> bool {
    let input = [&hash.compute(password.as_bytes()), nonce, fingerprint].concat();
    let expected = digest(&SHA256, &input);
    (proof.strip_prefix(PROOF_MARKER))
        .is_some_and(|digits| hex::decode(digits).is_ok_and(|actual| actual == expected.as_ref()))
}
