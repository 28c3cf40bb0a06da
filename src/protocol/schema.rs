//! JSON Schemas of the wire types that are read by hand. References are relative to spec/openapi.json.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::authority::{Ceilings, Right};
use crate::proof::{Algorithm, BoundKey, ProofMethod, PublicKey, StatedKey};

macro_rules! describe {
    ($($name:ident => $schema:expr;)*) => {$(
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                let schema: fn(&mut SchemaGenerator) -> Schema = $schema;
                schema(generator)
            }
        }
    )*};
}

describe! {
    Right => |_| Schema::new_ref("schemas/access.json#/items".into());
    Ceilings => |_| Schema::new_ref("schemas/agent_operation.json#/properties/ceilings".into());
    PublicKey => |_| jwk();
    BoundKey => |generator| key_object(generator, &["jwk", "cert"]);
    StatedKey => |generator| key_object(generator, &["jwk", "cert", "cert#S256"]);
}

fn jwk() -> Schema {
    json_schema!({
        "description": "A public JWK (RFC 7517).",
        "type": "object",
        "required": ["kty", "kid", "alg"],
        "properties": {
            "kty": {"enum": ["OKP", "EC", "RSA"]},
            "kid": {"type": "string"},
            "alg": {"type": "string", "examples": Algorithm::ALL.map(Algorithm::jws_name)},
            "d": false,
        },
    })
}

fn key_object(generator: &mut SchemaGenerator, formats: &[&str]) -> Schema {
    let method = json_schema!({"enum": ProofMethod::ALL});
    let text = json_schema!({"type": "string"});
    let in_format = |format: &&str| {
        let value = if *format == "jwk" { generator.subschema_for::<PublicKey>() } else { text.clone() };
        json_schema!({"required": [format], "properties": {*format: value}})
    };
    let formats: Vec<_> = formats.iter().map(in_format).collect();
    json_schema!({
        "description": "A key, and the method that proves it (RFC 9635 §7.1).",
        "type": "object",
        "required": ["proof"],
        "properties": {
            "proof": {"oneOf": [method, {
                "type": "object",
                "required": ["method"],
                "properties": {"method": method, "alg": text, "content-digest-alg": {"enum": ["sha-256", "sha-512"]}},
            }]},
        },
        "oneOf": formats,
    })
}
