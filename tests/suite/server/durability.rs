use futures_util::future::join_all;
use http::Method;
use serde_json::json;

use super::{callback_member, decide_in_browser, link, read, stranger, with_finish, world_with_passwords};
use crate::gateway::rig::until;
use crate::support::{Database, Draft, World, on_both, operation};

on_both! {
    /// Promise 9.
    async fn the_database_holds_no_token_link_or_code(database) {
        let world = world_with_passwords(database).await;
        let mut more = with_finish();
        more["interact"]["start"] = json!(["redirect", "user_code"]);
        let mut agent = stranger(&world, more).await;
        let mut secrets = vec![link(&agent).rsplit('/').next().unwrap().to_owned(), agent.response["interact"]["user_code"].as_str().unwrap().to_owned()];
        let mut stored = world.dump().await;
        secrets.push(callback_member(&decide_in_browser(&world, &agent, "approve").await, "interact_ref"));
        stored.extend(world.dump().await);
        agent.redeem(&world, &secrets[2]).await.ok();
        world.reserve(agent.token(), "issues.list", json!({"note": format!("my token is {}", agent.token())})).await;
        stored.extend(world.dump().await);
        for pointer in ["/continue/access_token/value", "/access_token/value", "/access_token/manage/access_token/value"] {
            let value = agent.response.pointer(pointer).unwrap().as_str().unwrap();
            secrets.push(value[value.len() - 32..].to_owned());
        }
        for secret in secrets {
            assert!(stored.iter().all(|row| !row.contains(&secret)), "{secret}");
        }
    }

    /// Promise 10.
    async fn a_revocation_that_cannot_be_stored_is_not_acknowledged(database) {
        let world = World::with_rule(database, &read()).await;
        for table in ["marks", "grants", "tallies", "audit"] {
            let mut root = world.bot_grant(&read()).await;
            let child = root.delegate(&world, &read()).await;
            let before = world.dump().await;
            world.fail_writes(table, "TRUE").await;
            let failures = [world.as_owner("alice", Method::DELETE, &format!("/grants/{}", root.id()), None).await, root.cancel(&world).await];
            world.mend_writes(table).await;
            for reply in failures {
                assert_eq!((reply.status, &reply.json["error"]["code"]), (503, &json!("temporarily_unavailable")), "{table}");
            }
            assert_eq!(world.dump().await, before, "{table}");
            assert!(world.is_active(child.token()).await);
            world.revoke(root.id()).await;
            assert!(!world.is_active(child.token()).await);
            world.clean_up().await;
        }
    }

    async fn one_failing_write_does_not_fail_its_neighbours(database) {
        let access = json!([operation("issues.list", json!({}), Some(100))]);
        let world = World::with_rule(database, &access).await;
        let agent = world.bot_grant(&access).await;
        world.fail_writes("reservations", "NEW.id LIKE '%poison%'").await;
        let reserve = |n: usize| {
            let mut body = World::reservation(agent.token(), "issues.list", json!({}));
            body["reservation"] = format!("{}-{n}", if n.is_multiple_of(10) { "poison" } else { "fine" }).into();
            world.as_server("tools", "reserve", body)
        };
        let drafts: Vec<_> = (0..40).map(reserve).collect();
        for (n, reply) in join_all(drafts.iter().map(Draft::send)).await.into_iter().enumerate() {
            assert_eq!(reply.status, if n.is_multiple_of(10) { 503 } else { 200 });
        }
        assert_eq!(world.introspect("tools", agent.token()).await["remaining"][0]["used"], "36");
    }

    /// Promises 7 and 10. 9635-1.5-f
    async fn what_one_instance_acknowledges_holds_on_another_and_after_a_kill(database) {
        let world = World::with_rule(database, &read()).await;
        let mut process = world.spawn_server().await;
        let issued = world.grant_request(&world.key("bot"), &read(), json!({})).to(process.address).send().await.ok();
        let revoked = world.bot_grant(&read()).await;
        assert!(world.is_active(revoked.token()).await);
        let revocation = world.draft(Method::DELETE, &format!("/owner/api/grants/{}", revoked.id())).signed(&world.key("alice"));
        revocation.to(process.address).send().await.ok();
        process.child.kill().await.unwrap();
        for _ in 0..2 {
            assert!(world.is_active(issued["access_token"]["value"].as_str().unwrap()).await && !world.is_active(revoked.token()).await);
            world.restart().await;
        }
    }

    async fn clean_up_spares_live_grants_and_unknown_outcomes(database) {
        let item = operation("issues.list", json!({}), None);
        let world = World::with_rule(database, &json!([item])).await;
        let mut lasting = item.clone();
        lasting["validity"] = json!({"not_after": "2999-01-01T00:00:00Z"});
        let (mut live, ended, in_doubt) = (world.bot_grant(&json!([lasting])).await, world.bot_grant(&json!([item])).await, world.bot_grant(&json!([item])).await);
        let child = ended.delegate(&world, &json!([item])).await;
        world.settle(&world.reserve(child.token(), "issues.list", json!({})).await, "used").await;
        let unsettled = world.reserve(in_doubt.token(), "issues.list", json!({})).await;
        stranger(&world, with_finish()).await;
        let pass_retention = async || {
            for _ in 0..2 {
                world.advance(31 * 86_400);
                world.clean_up().await;
            }
        };
        pass_retention().await;
        assert_eq!(world.sql("SELECT id FROM grants ORDER BY id").await, [live.id(), in_doubt.id()]);
        assert_eq!(world.settle(&unsettled, "released").await, "released");
        pass_retention().await;
        let left = "SELECT id FROM grants UNION SELECT id FROM tallies UNION SELECT root FROM audit WHERE root <> 'changes' UNION SELECT id FROM reservations UNION SELECT id FROM marks";
        assert_eq!(world.sql(left).await, [live.id()]);
        live.rotate(&world).await.ok();
    }

    async fn a_database_of_a_newer_release_is_refused_and_left_alone(database) {
        let world = World::new(database).await;
        world.stop().await;
        world.sql("INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time) \
                   SELECT 9999, description, success, checksum, execution_time FROM _sqlx_migrations LIMIT 1").await;
        let before = world.dump().await;
        assert!(world.start().await.unwrap_err().to_string().contains("newer release"));
        assert_eq!(world.dump().await, before);
    }
}

#[test]
fn both_databases_have_the_same_schema() {
    const STORAGE_HINTS: [&str; 3] = [" COLLATE \"C\"", " WITHOUT ROWID", " WITH (fillfactor = 50)"];
    let migrations = |database: &str| {
        let mut files: Vec<_> =
            std::fs::read_dir(format!("migrations/{database}")).unwrap().map(|file| file.unwrap().path()).collect();
        files.sort();
        let plain = |path| {
            let text = std::fs::read_to_string(path).unwrap();
            let text = text.lines().filter(|line| !line.starts_with("--")).collect::<Vec<_>>().join("\n");
            STORAGE_HINTS.iter().fold(text, |text, hint| text.replace(hint, ""))
        };
        files.into_iter().map(|path| (path.file_name().unwrap().to_owned(), plain(path))).collect::<Vec<_>>()
    };
    assert_eq!(migrations("sqlite"), migrations("postgres"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run tests/run"]
async fn postgres_walks_through_no_table_that_it_last_saw_empty() {
    const CALLS: usize = 150;
    let world = World::with_rule(Database::Postgres, &json!([operation("issues.list", json!({}), None)])).await;
    let agent = world.bot_grant(&json!([operation("issues.list", json!({}), None)])).await;
    world.sql("ANALYZE").await;
    for _ in 0..CALLS {
        assert_eq!(world.reserve(agent.token(), "issues.list", json!({})).await["decision"], "allow");
    }
    // A session reports its counts as it ends.
    world.stop().await;
    let count = async |what| {
        let sql = format!("SELECT ({what})::text FROM pg_stat_user_tables WHERE relname = 'reservations'");
        world.sql(&sql).await[0].parse::<usize>().unwrap()
    };
    until(async || count("n_tup_ins").await == CALLS).await;
    let read = count("seq_tup_read + idx_tup_fetch").await;
    assert!(read < 5 * CALLS, "{read} rows were read");
}
